// The searches that the hot path leaves out: with alignment, and across lanes. They change nothing.
#ifndef BFC_ALLOCATOR_CORE_PLACEMENT_H_
#define BFC_ALLOCATOR_CORE_PLACEMENT_H_

#include <cstdint>
#include <vector>

#include "allocator/core/heap.h"

namespace bfc {

// Both are multiples of kUnit, and at most kMaxBytes.
struct Shape {
  uint64_t size = 0;
  uint64_t alignment = kUnit;
  // In a two-ended heap, a search keeps to this end's own holes. The upper end mirrors the lower.
  bool upper = false;
};

// Aligned requests leave gaps that are large enough for the next one only unaligned. After this many
// such holes, a search skips to the smallest that fits however it is aligned, if there is one.
inline constexpr uint64_t kMostMisfits = 64;

// The best fit among the holes of one lane.
Place BestHole(const Heap& heap, Lane lane, Shape shape);

// The best fit if the holes of `lanes`, which is sorted, were merged with the common lane's.
// Linear in the number of holes in `lanes`.
Place BestRun(const Heap& heap, const std::vector<Lane>& lanes, Shape shape);

// For a two-ended heap: the outermost place in the gap and the holes of `lanes` that run up to it.
Place FromGap(const Heap& heap, const std::vector<Lane>& lanes, Shape shape);

// The largest hole of the common lane that an end could take from, the gap included.
uint64_t LargestHoleOfEnd(const Heap& heap, bool upper);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_PLACEMENT_H_
