// A lock for short sections: one atomic exchange to take and a plain store to release.
//
// Nobody wakes a waiter. It takes the lock as soon as that falls idle, but leaves a holder who keeps
// coming back alone for a turn, since moving the guarded data to another core costs as much as dozens
// of sections. After the turn it tries hard. If even that fails, as behind one long section after
// another, SpinLockHolder makes newcomers stand back for it. Only the hot path's short sections skip that.
#ifndef BFC_ALLOCATOR_BASE_SPIN_LOCK_H_
#define BFC_ALLOCATOR_BASE_SPIN_LOCK_H_

#include <atomic>
#include <cstdint>

#include "absl/base/attributes.h"
#include "absl/base/optimization.h"
#include "absl/base/thread_annotations.h"

namespace bfc {

class ABSL_LOCKABLE SpinLock {
 public:
  [[nodiscard]] bool TryAcquire() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return state_.exchange(kHeld, std::memory_order_acquire) != kHeld;
  }
  void Acquire() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (ABSL_PREDICT_FALSE(!TryAcquire())) AcquireContended();
  }
  void AcquireFairly() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (ABSL_PREDICT_FALSE(starving_.load(std::memory_order_relaxed))) StandBack();
    Acquire();
  }
  void Release() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    state_.store(kFree, std::memory_order_release);
  }
  // Gives any waiter a turn. A holder with a long job calls this every few microseconds.
  void LetWaitersIn() ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);

 private:
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kWatched = 2;  // Free, and not taken since a waiter marked it.

  ABSL_ATTRIBUTE_COLD void AcquireContended();
  ABSL_ATTRIBUTE_COLD void StandBack();
  bool TryAcquireIfIdle();
  bool TryAcquireEagerly();

  std::atomic<uint32_t> state_ = kFree;
  std::atomic<uint32_t> waiters_ = 0;  // Only decides how long threads spin and nap.
  std::atomic<bool> starving_ = false;
};

class ABSL_SCOPED_LOCKABLE SpinLockHolder {
 public:
  explicit SpinLockHolder(SpinLock& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock) : lock_(lock) { lock_.AcquireFairly(); }
  ~SpinLockHolder() ABSL_UNLOCK_FUNCTION() { lock_.Release(); }

  SpinLockHolder(const SpinLockHolder&) = delete;
  SpinLockHolder& operator=(const SpinLockHolder&) = delete;

 private:
  SpinLock& lock_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_SPIN_LOCK_H_
