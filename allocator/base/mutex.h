// The ordinary lock: a std::mutex that Clang's thread-safety analysis can follow.
//
// libstdc++'s own mutex has no annotations, and ThreadSanitizer reports false races on a
// distribution's absl::Mutex, which is not instrumented. Use this one unless a measurement shows
// that SpinLock (spin_lock.h) pays.
#ifndef BFC_ALLOCATOR_BASE_MUTEX_H_
#define BFC_ALLOCATOR_BASE_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace bfc {

// The methods have the standard's names, so that std::condition_variable_any can wait on it.
class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }
  [[nodiscard]] bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return mutex_.try_lock();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.unlock(); }

  // The analysis does not carry a held lock into a lambda. Calling this inside the lambda does.
  void AssumeHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) { mutex_.lock(); }
  // Takes over a mutex that try_lock has locked.
  MutexLock(Mutex& mutex, std::adopt_lock_t /*adopt*/) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) : mutex_(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;

 private:
  Mutex& mutex_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_MUTEX_H_
