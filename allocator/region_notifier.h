// Calls the region callbacks in the order of their events, one at a time, with no lock held.
//
// A thread that finds another delivering leaves its events to that one, so a callback may call the
// allocator, and nobody waits for somebody else's callback. Thread-safe.
#ifndef BFC_ALLOCATOR_REGION_NOTIFIER_H_
#define BFC_ALLOCATOR_REGION_NOTIFIER_H_

#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/spin_lock.h"
#include "allocator/growth/grower.h"
#include "bfc/hooks.h"

namespace bfc {

class RegionNotifier {
 public:
  explicit RegionNotifier(const Hooks& hooks) : hooks_(hooks) {}

  // Takes the events, unless the host has no memory to queue them behind others; they then stay for
  // the next call. Needs the growth mutex, which is what orders them. Returns true if the caller must Deliver.
  bool Post(std::vector<RegionEvent>& events) {
    if (!hooks_.on_region_gained && !hooks_.on_region_released) {
      events.clear();
      return false;
    }
    SpinLockHolder hold(lock_);
    try {
      queue_.empty() ? queue_.swap(events) : void(queue_.insert(queue_.end(), events.begin(), events.end()));
      events.clear();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    }
    return !queue_.empty() && !std::exchange(delivering_, true);
  }

  void Deliver() {
    absl::Cleanup resign_on_exception = [this] {
      SpinLockHolder hold(lock_);
      delivering_ = false;
    };
    while (const std::optional<RegionEvent> event = NextOrResign()) {
      const auto& callback = event->gained ? hooks_.on_region_gained : hooks_.on_region_released;
      if (callback) callback(event->range);
    }
    std::move(resign_on_exception).Cancel();
  }

  SpinLock& lock() { return lock_; }
  // In a forked child, where the thread that was delivering is gone. Needs the lock.
  void ForgetDeliverer() { delivering_ = false; }

 private:
  std::optional<RegionEvent> NextOrResign() {
    SpinLockHolder hold(lock_);
    delivering_ = !queue_.empty();
    if (!delivering_) return std::nullopt;
    const RegionEvent event = queue_[next_++];
    if (2 * next_ >= queue_.size()) queue_.erase(queue_.begin(), queue_.begin() + std::exchange(next_, 0));
    return event;
  }

  const Hooks& hooks_;
  SpinLock lock_;
  std::vector<RegionEvent> queue_;
  size_t next_ = 0;
  bool delivering_ = false;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_REGION_NOTIFIER_H_
