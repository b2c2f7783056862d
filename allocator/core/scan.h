// Long walks over a heap's holes or records, which yield on the way so that other threads never wait for long.
//
// The caller has the heap to itself, except during `yield`. Afterwards the heap may have changed and its records may
// have moved, so a walk keeps no ref or view across a yield. It resumes from the size and address that it had reached.
// It therefore sees every hole that stays as it is, and may miss one that changes, or see it twice.
#ifndef BFC_ALLOCATOR_CORE_SCAN_H_
#define BFC_ALLOCATOR_CORE_SCAN_H_

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "allocator/core/heap.h"

namespace bfc {

// Lets other threads use the heap for a moment, if any wants to.
using YieldLock = absl::FunctionRef<void()>;

inline constexpr uint64_t kHolesPerYield = 128;

// Visits the holes of at least `size` in the order of best fit, until `visit` returns false.
template <typename Visit>
void ScanUpFrom(const Heap& heap, const Bins& bins, uint64_t size, YieldLock yield, Visit visit) {
  uint64_t visited = 0;
  for (ChunkRef ref = bins.BestFit(heap.chunks(), size); ref != kNoChunk && visit(ref);) {
    ref = bins.Next(heap.chunks(), ref);
    if (ref == kNoChunk || ++visited % kHolesPerYield != 0) continue;
    const Chunk next = heap.chunks()[ref];
    yield();
    ref = bins.LowerBound(heap.chunks(), next.size, next.address);
  }
}

// Visits the holes from the largest down, until `visit` returns false.
template <typename Visit>
void ScanDown(const Heap& heap, const Bins& bins, YieldLock yield, Visit visit) {
  uint64_t visited = 0;
  for (ChunkRef ref = bins.Last(heap.chunks()); ref != kNoChunk && visit(ref);) {
    if (++visited % kHolesPerYield == 0) {
      const Chunk last = heap.chunks()[ref];
      yield();
      ref = bins.LowerBound(heap.chunks(), last.size, last.address);
    }
    ref = ref == kNoChunk ? bins.Last(heap.chunks()) : bins.Previous(heap.chunks(), ref);
  }
}

// A copy of the record of the block that contains `address`, if there is one. The live map knows only where blocks
// start, so this is linear in the number of records. It is for explaining a bad pointer.
inline std::optional<Chunk> FindBlockAround(const Heap& heap, uint64_t address, YieldLock yield) {
  constexpr uint64_t kRecordsPerYield = 256;
  for (uint64_t index = 1; index * sizeof(Chunk) < heap.record_bytes(); ++index) {
    const Chunk& chunk = heap.chunks()[index * kRefStride];
    if (address - chunk.address < chunk.size && (chunk.tag & kLiveTag) != 0) return chunk;
    if (index % kRecordsPerYield == 0) yield();
  }
  return std::nullopt;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_SCAN_H_
