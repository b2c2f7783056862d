// Runs a function at the normal exit of the process that made the guard, if the guard still lives then.
//
// Thread-safe: the destructor waits for a call that has begun, so the function never outlives what it uses. A forked
// child does not run the function. It must leak the guards that it inherits, since their mutexes may be locked.
#ifndef BFC_ALLOCATOR_BASE_EXIT_GUARD_H_
#define BFC_ALLOCATOR_BASE_EXIT_GUARD_H_

#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <new>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "allocator/base/mutex.h"

namespace bfc {

class ExitGuard {
 public:
  explicit ExitGuard(std::function<void()> at_exit) : entry_(std::make_shared<Entry>(std::move(at_exit))) {
    auto* const share = new std::shared_ptr<Entry>(entry_);
    if (on_exit(Run, share) == 0) return;
    delete share;
    throw std::bad_alloc();
  }
  ~ExitGuard() {
    const MutexLock hold(entry_->mutex);
    entry_->at_exit = nullptr;
  }

  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;

 private:
  // A registration with on_exit cannot be taken back, so it shares this with the guard and may outlive it.
  struct Entry {
    explicit Entry(std::function<void()> function) : at_exit(std::move(function)) {}

    const pid_t pid = getpid();
    Mutex mutex;
    std::function<void()> at_exit ABSL_GUARDED_BY(mutex);  // Empty once the guard is gone.
  };

  static void Run(int /*status*/, void* argument) {
    const std::unique_ptr<std::shared_ptr<Entry>> share(static_cast<std::shared_ptr<Entry>*>(argument));
    Entry& entry = **share;
    if (entry.pid != getpid()) return;
    const MutexLock hold(entry.mutex);
    if (entry.at_exit) entry.at_exit();
  }

  const std::shared_ptr<Entry> entry_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_EXIT_GUARD_H_
