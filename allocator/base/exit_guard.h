// Runs a function at the normal exit of the process that made the guard, if the guard still lives.
// Thread-safe. A forked child must leak the guards that it inherits.
#ifndef BFC_ALLOCATOR_BASE_EXIT_GUARD_H_
#define BFC_ALLOCATOR_BASE_EXIT_GUARD_H_

#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

namespace bfc {

class ExitGuard {
 public:
  explicit ExitGuard(std::function<void()> at_exit) {
    entry_->at_exit = std::move(at_exit);
    auto* const share = new std::shared_ptr<Entry>(entry_);
    if (on_exit(Run, share) == 0) return;
    delete share;
    throw std::bad_alloc();
  }
  ~ExitGuard() {
    const std::lock_guard hold(entry_->mutex);
    entry_->at_exit = nullptr;
  }

  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;

 private:
  // Shared with the registration, which cannot be taken back.
  struct Entry {
    std::function<void()> at_exit;
    pid_t pid = getpid();
    std::mutex mutex;
  };

  static void Run(int /*status*/, void* argument) {
    const std::unique_ptr<std::shared_ptr<Entry>> share(static_cast<std::shared_ptr<Entry>*>(argument));
    Entry& entry = **share;
    if (entry.pid != getpid()) return;
    const std::lock_guard hold(entry.mutex);
    if (entry.at_exit) entry.at_exit();
  }

  const std::shared_ptr<Entry> entry_ = std::make_shared<Entry>();
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_EXIT_GUARD_H_
