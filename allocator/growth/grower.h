// How a pool gains and releases memory: the part that differs between the values of `growth`.
//
// A pool makes one call at a time, without the allocation lock. A Grower takes that lock only
// between calls to the backing, so threads that hit in the pool never wait for a driver.
//
// Where a method returns StatusOr<bool>, false means that the limit has no room, and
// kResourceExhausted means that it had and the backing refused.
#ifndef BFC_ALLOCATOR_GROWTH_GROWER_H_
#define BFC_ALLOCATOR_GROWTH_GROWER_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "allocator/base/host_memory.h"
#include "allocator/core/placement.h"
#include "allocator/growth/pin_set.h"
#include "allocator/growth/pool_memory.h"
#include "bfc/backing.h"

namespace bfc {

struct GrowthLimits {
  uint64_t limit = 0;
  uint64_t headroom = 0;
  // Asking for more than the backing calls free would do harm. Otherwise that figure is only a hint,
  // since some devices leave out what they could reclaim, and only a refusal proves that there is no room.
  bool keeps_to_free = false;
};

struct RegionEvent {
  AddressRange range;
  bool gained = false;
};

class Grower {
 public:
  virtual ~Grower() = default;

  // Adds a region in which the spec fits. With `may_release`, gives up idle memory to do so.
  virtual absl::StatusOr<bool> Extend(BlockSpec spec, bool may_release) = 0;
  // Puts memory behind a claimed range. With `may_release`, takes it out of holes if need be.
  virtual absl::StatusOr<bool> Back(AddressRange /*range*/, bool /*may_release*/) { return true; }
  // Back does not repeat a call that has been refused. After this, it asks the backing afresh.
  virtual void ForgetRefusal() {}
  // Releases all idle memory, and returns its size.
  virtual absl::StatusOr<uint64_t> Trim() = 0;
  // Releases everything, as far as the backing lets it, with no memory of the host's and no events.
  // Nobody else may be using the heap, which is of no use afterwards.
  virtual void ReleaseAll(absl::FunctionRef<void(AddressRange)> released) = 0;

  PinSet& pins() { return pins_; }

  // What has been gained and released, until the pool takes it.
  std::vector<RegionEvent>& events() { return events_; }

 protected:
  Grower(PoolMemory& memory, Backing& backing, GrowthLimits limits)
      : memory_(memory), backing_(backing), limits_(limits) {}

  // Only a Grower changes pool_bytes, so it can read it without the lock.
  uint64_t LimitRoom() const { return limits_.limit - memory_.pool_bytes; }
  // What the backing has to give beyond the headroom. UINT64_MAX if only asking can tell.
  absl::StatusOr<uint64_t> DeviceRoom() const;
  bool IsDeviceRoomBinding() const { return limits_.keeps_to_free || limits_.headroom != 0; }
  absl::Status DeviceRefusal(uint64_t bytes, uint64_t room) const;
  // Call before memory is gained or released, so that Count cannot throw afterwards.
  void ExpectEvents(size_t count) { events_.reserve(events_.size() + count); }
  // Books a call that gained or released memory. Needs the lock.
  void Count(RegionEvent event);
  AddressRange RangeOf(ChunkRef ref) const {
    return {memory_.heap.chunks()[ref].address, memory_.heap.chunks()[ref].size};
  }
  std::vector<AddressRange> Regions() const;
  // Passes each idle region with no pin to `release`, and takes it out of the heap if that succeeds.
  absl::Status RemoveIdleRegions(absl::FunctionRef<absl::Status(AddressRange)> release);
  // Called under the lock as such a region leaves the heap.
  virtual void Removed(AddressRange region) = 0;

  PoolMemory& memory_;
  Backing& backing_;
  const GrowthLimits limits_;

 private:
  std::vector<RegionEvent> events_;
  PinSet pins_;
  mutable bool overcommits_ = false;  // Remembered, since the host's totals are slow to read.
};

// With `fixed`, the one region is as large as the limit.
std::unique_ptr<Grower> MakeRegionGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits, bool fixed);

// Takes over `reservation`, unless it is empty or this fails. `small_pages` is for the small zone, and
// may be `pages` itself.
absl::StatusOr<std::unique_ptr<Grower>> MakePagedGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits,
                                                        VirtualMemory& pages, VirtualMemory& small_pages,
                                                        AddressRange reservation);
// The address space that a paged pool would like to reserve.
uint64_t RoomyReservation(uint64_t limit, uint64_t page_bytes);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_GROWER_H_
