// The lock for critical sections that last tens of nanoseconds and are entered millions of times a second, such as an
// allocation. Anything else should use Mutex (mutex.h).
//
// It is not std::mutex for two reasons. A mutex needs a second atomic operation to unlock, in case a sleeper has to be
// woken, and that is a large share of so short a section. This lock is taken with one exchange and released with a
// plain store, and nobody wakes a waiter. Also, a contended mutex passes between cores all the time, and moving the
// guarded data to another core costs as much as dozens of sections. This lock lets a busy thread keep it for a while.
//
// A thread that finds the lock held takes these steps, until one succeeds:
//  1. It checks a few times, at growing intervals, whether the lock has stayed free for 200 ns, and takes it if so. A
//     holder that comes straight back is left alone.
//  2. If it is the only waiter, it spins for 50 us, and takes the lock at any moment when it is free.
//  3. It sleeps for 100 us per waiter, up to 1 ms, and then spins briefly.
//  4. It marks the lock as starving, and repeats step 3. The mark makes AcquireFairly, and so SpinLockHolder, wait
//     before they try. Acquire and TryAcquire ignore it, and are for the fast path's short sections.
//
// It is not recursive. It has no owner and no kernel state, so a forked child can release it.
#ifndef BFC_ALLOCATOR_BASE_SPIN_LOCK_H_
#define BFC_ALLOCATOR_BASE_SPIN_LOCK_H_

#include <atomic>
#include <cstdint>

#include "absl/base/attributes.h"
#include "absl/base/macros.h"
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
  // Lets a starving waiter go first.
  void AcquireFairly() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (ABSL_PREDICT_FALSE(starving_.load(std::memory_order_relaxed))) WaitWhileStarving();
    Acquire();
  }
  void Release() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    AssertHeld();
    state_.store(kFree, std::memory_order_release);
  }
  // If any thread is waiting, releases the lock for a moment and takes it again. A holder with a long job calls this
  // every few microseconds, at points where the guarded data is consistent.
  void LetWaitersIn() ABSL_EXCLUSIVE_LOCKS_REQUIRED(this);

  // Tells the thread-safety analysis that the lock is held where it cannot see that, as in a lambda. Builds with
  // assertions check that some thread holds it, but cannot tell which.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() { ABSL_ASSERT(state_.load(std::memory_order_relaxed) == kHeld); }

 private:
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kHeld = 1;
  // A waiter sets this on a free lock. Whoever takes the lock overwrites it, so if it lasts, the lock has been idle.
  static constexpr uint32_t kFreeAndWatched = 2;

  ABSL_ATTRIBUTE_COLD void AcquireContended();
  ABSL_ATTRIBUTE_COLD void WaitWhileStarving();
  bool TryAcquireIfIdle();
  bool TryAcquireEagerly();

  std::atomic<uint32_t> state_ = kFree;
  // These two decide only how long threads wait. Mutual exclusion does not depend on them, so they may be stale.
  std::atomic<uint32_t> waiters_ = 0;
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
