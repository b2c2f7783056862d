// What a pool holds: its heap, which of its pages are backed, and their totals.
#ifndef BFC_ALLOCATOR_GROWTH_POOL_MEMORY_H_
#define BFC_ALLOCATOR_GROWTH_POOL_MEMORY_H_

#include <cstdint>

#include "allocator/base/spin_lock.h"
#include "allocator/core/heap.h"
#include "allocator/growth/page_bitmap.h"

namespace bfc {

// `lock` is the allocation lock, and guards the rest.
struct PoolMemory {
  PoolMemory(bool classic, uint64_t page_bytes) : pages(page_bytes), heap(classic) {}

  // For the scans of core/scan.h, by a holder of the lock.
  auto yield() const {
    return [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock.LetWaitersIn(); };
  }

  // The place can be handed out as it is.
  bool IsReady(Place place) const {
    const AddressRange range = {place.address, place.size};
    return place && (pages.IsSurelyBacked(heap.ZoneAt(place.address), range) || pages.IsBacked(range));
  }

  alignas(64) mutable SpinLock lock;
  PageBitmap pages;
  Heap heap;
  uint64_t pool_bytes = 0;
  uint64_t peak_pool_bytes = 0;
  uint64_t backing_calls = 0;
  uint64_t page_moves = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_POOL_MEMORY_H_
