// The limit on the memory that a pool holds, and the lock under which memory is gained and released.
//
// Every Grower draws on a Budget. Several Growers, each with a heap of its own, may share one: what one releases,
// another can gain. The invariant is that used() is the sum of what they hold, and is never over the limit.
//
// The growth lock guards it. That lock also makes the calls to the backing one at a time, as Backing is promised.
#ifndef BFC_ALLOCATOR_GROWTH_BUDGET_H_
#define BFC_ALLOCATOR_GROWTH_BUDGET_H_

#include <cstdint>

#include "absl/base/macros.h"
#include "absl/status/statusor.h"
#include "allocator/state/locks.h"
#include "bfc/backing.h"

namespace bfc {

class Budget {
 public:
  struct Limits {
    uint64_t limit = 0;
    uint64_t headroom = 0;               // To be left free on the device, for other users of it.
    bool must_stay_within_free = false;  // As in PlatformTraits.
  };

  // `backing` must outlive this.
  Budget(Backing& backing, Limits limits) : backing_(backing), limits_(limits) {}

  Mutex& lock() const ABSL_LOCK_RETURNED(growth_lock) { return lock_; }
  Backing& backing() const { return backing_; }
  uint64_t limit() const { return limits_.limit; }

  uint64_t used() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock) { return used_; }
  uint64_t room() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock) { return limits_.limit - used_; }
  void Charge(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock) {
    ABSL_ASSERT(bytes <= room());
    used_ += bytes;
  }
  void Refund(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock) {
    ABSL_ASSERT(bytes <= used_);
    used_ -= bytes;
  }

  // What the device has free beyond the headroom. UINT64_MAX if only asking for memory can tell.
  absl::StatusOr<uint64_t> DeviceRoom() ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock) ABSL_LOCKS_EXCLUDED(allocation_lock);
  // Whether DeviceRoom is a bound. Otherwise it is only a hint, and a pool asks for more all the same.
  bool is_device_room_binding() const { return limits_.must_stay_within_free || limits_.headroom != 0; }
  // The error for when a pool needs `bytes` and DeviceRoom gave only `room`.
  absl::Status DeviceRefusal(uint64_t bytes, uint64_t room) const;

 private:
  Backing& backing_;
  const Limits limits_;
  mutable Mutex lock_;
  uint64_t used_ ABSL_GUARDED_BY(growth_lock) = 0;
  bool overcommits_ ABSL_GUARDED_BY(growth_lock) = false;  // Remembered, since the host's totals are slow to read.
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_BUDGET_H_
