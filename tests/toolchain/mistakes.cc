// Mistakes that the build must reject, each beside its correct twin. check.sh compiles this file as it is, and
// again with BFC_WRONG defined. It then requires an error on every line that ends in a "rejected" comment.
#include "absl/base/macros.h"
#include "absl/base/thread_annotations.h"
#include "allocator/base/mutex.h"
#include "allocator/base/spin_lock.h"
#include "allocator/growth/budget.h"
#include "allocator/state/pool_state.h"

namespace bfc {

class Counters {
 public:
  int ReadUnderTheMutex() {
#ifdef BFC_WRONG
    return slow_;  // rejected by Clang
#else
    MutexLock hold(mutex_);
    return slow_;
#endif
  }

  void WriteUnderTheSpinLock() {
#ifdef BFC_WRONG
    MutexLock hold(mutex_);
    ++fast_;  // rejected by Clang
#else
    SpinLockHolder hold(spin_lock_);
    ++fast_;
#endif
  }

  void CallWithTheRequiredLock() {
#ifdef BFC_WRONG
    spin_lock_.LetWaitersIn();  // rejected by Clang
#else
    SpinLockHolder hold(spin_lock_);
    spin_lock_.LetWaitersIn();
#endif
  }

  void ReleaseWhatWasAcquired() {
    spin_lock_.Acquire();
    ++fast_;
#ifdef BFC_WRONG
  }  // rejected by Clang
#else
    spin_lock_.Release();
  }
#endif

  void WriteOnlyIfTheTrySucceeded() {
    if (mutex_.try_lock()) {
      ++slow_;
      mutex_.unlock();
    } else {
#ifdef BFC_WRONG
      ++slow_;  // rejected by Clang
#endif
    }
  }

  // Older Clangs check the order only under -Wthread-safety-beta.
  void LockInOrder() {
#ifdef BFC_WRONG
    SpinLockHolder inner(spin_lock_);
    MutexLock outer(mutex_);  // rejected by Clang
#else
    MutexLock outer(mutex_);
    SpinLockHolder inner(spin_lock_);
#endif
    slow_ = fast_;
  }

 private:
  SpinLock spin_lock_;
  Mutex mutex_ ABSL_ACQUIRED_BEFORE(spin_lock_);
  int slow_ ABSL_GUARDED_BY(mutex_) = 0;
  int fast_ ABSL_GUARDED_BY(spin_lock_) = 0;
};

// A pool's locks are checked through the stand-ins of state/locks.h, which these three show to work.

uint64_t ReadTheHeap(const PoolState& state) {
#ifdef BFC_WRONG
  return state.heap().pending_bytes();  // rejected by Clang
#else
  SpinLockHolder hold(state.lock());
  return state.heap().pending_bytes();
#endif
}

void LockAPoolInOrder(const PoolState& state, const Budget& budget) {
#ifdef BFC_WRONG
  SpinLockHolder hold(state.lock());
  MutexLock growth_hold(budget.lock());  // rejected by Clang
#else
  MutexLock growth_hold(budget.lock());
  SpinLockHolder hold(state.lock());
#endif
}

void CallTheBackingWithoutTheAllocationLock(const PoolState& state, Budget& budget) {
  MutexLock growth_hold(budget.lock());
#ifdef BFC_WRONG
  SpinLockHolder hold(state.lock());
  budget.DeviceRoom().IgnoreError();  // rejected by Clang
#else
  budget.DeviceRoom().IgnoreError();
  SpinLockHolder hold(state.lock());
#endif
}

// A failed assertion is not a constant expression, so this compiles only if it holds or if assertions are off.
// It comes last because Clang stops analysing locks after a hard error.
#ifdef BFC_WRONG
[[maybe_unused]] constexpr bool kChecked = (ABSL_ASSERT(sizeof(int) == 0), true);  // rejected with assertions on
#else
[[maybe_unused]] constexpr bool kChecked = (ABSL_ASSERT(sizeof(int) != 0), true);
#endif

}  // namespace bfc
