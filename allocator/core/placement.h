// The searches for a block's place. None takes the place that it finds.
//
// All of them start from Bins::BestFit, which is the whole search for the usual request, and so is
// what the inline path calls.
#ifndef BFC_ALLOCATOR_CORE_PLACEMENT_H_
#define BFC_ALLOCATOR_CORE_PLACEMENT_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/core/heap.h"
#include "allocator/core/scan.h"

namespace bfc {

// Both are multiples of kUnit, and at most kMaxBytes.
struct BlockSpec {
  uint64_t size = 0;
  uint64_t alignment = kUnit;
  // In a two-ended heap, a search keeps to this end's own holes. The upper end mirrors the lower.
  bool upper = false;
};

// Aligned requests leave gaps that are large enough for the next one only unaligned. After this many
// such holes, a search skips to the smallest that fits however it is aligned, if there is one.
inline constexpr uint64_t kMostMisalignedHoles = 64;

// The best fit among the holes of one list and zone, mixed or not.
Place BestHole(const Heap& heap, FreeListId list, Zone zone, BlockSpec spec);
// The same, with no limit on misaligned_holes.
Place AnyHole(const Heap& heap, FreeListId list, Zone zone, BlockSpec spec, YieldLock yield);

// The best fit among the common holes that are not mixed. It separates the mixed ones in its way and,
// if those are many, settles for the largest hole.
Place BestUnmixedHole(Heap& heap, Zone zone, BlockSpec spec);

// The pending frees that a request may use, as if they were merged with the common holes.
struct UsableLists {
  // Mixed holes count as the home list's.
  absl::FunctionRef<bool(FreeListId)> includes;
  // Some or all of those lists. A search starts from their holes.
  std::vector<FreeListId> lists;
};

// The best fit among runs of holes within usable. `common` is the best of the common holes alone, if any.
//
// It measures the runs around each list's best fit and its largest holes, which are all of them unless
// there are hundreds. If none fits and it is `thorough`, which needs every list listed, it goes on until one does.
Place BestRun(const Heap& heap, const UsableLists& usable, Zone zone, BlockSpec spec, Place common, bool thorough);

// For a two-ended heap: the outermost place in the gap and the holes within usable that run up to it.
Place FromGap(const Heap& heap, const UsableLists& usable, BlockSpec spec);

// The largest hole of the common list that an end could take from, the gap included.
uint64_t LargestHoleOfEnd(const Heap& heap, bool upper);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_PLACEMENT_H_
