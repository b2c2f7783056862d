// Wakes the requests that are waiting for another thread's free. Thread-safe, and has no state
// that a fork could leave locked.
#ifndef BFC_ALLOCATOR_BASE_EVENT_COUNT_H_
#define BFC_ALLOCATOR_BASE_EVENT_COUNT_H_

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>

namespace bfc {

class EventCount {
 public:
  // Read this before looking for room, and pass it to Wait.
  uint32_t epoch() const { return epoch_.load(); }

  // Returns after a Notify since `seen`, after `timeout`, or early for no reason.
  void Wait(uint32_t seen, std::chrono::nanoseconds timeout) {
    const timespec time = {.tv_sec = timeout.count() / std::nano::den, .tv_nsec = timeout.count() % std::nano::den};
    syscall(SYS_futex, &epoch_, FUTEX_WAIT_PRIVATE, seen, &time);
  }

  void Notify() {
    ++epoch_;
    syscall(SYS_futex, &epoch_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  std::atomic<uint32_t> epoch_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_EVENT_COUNT_H_
