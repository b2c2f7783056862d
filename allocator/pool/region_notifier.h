// Calls the program's region callbacks in the order of their events, one at a time, and with no lock held.
//
// Events are queued under the growth lock, and delivered after it has been released. At most one thread delivers at a
// time. A thread that finds another delivering leaves its events to that one, so a callback may call the allocator,
// and no thread waits for another's callback.
//
// Thread-safe.
#ifndef BFC_ALLOCATOR_POOL_REGION_NOTIFIER_H_
#define BFC_ALLOCATOR_POOL_REGION_NOTIFIER_H_

#include <optional>
#include <vector>

#include "allocator/base/mutex.h"
#include "allocator/growth/grower.h"
#include "bfc/hooks.h"

namespace bfc {

class RegionNotifier {
 public:
  // `hooks` must outlive this.
  explicit RegionNotifier(const Hooks& hooks) : hooks_(hooks) {}

  // Moves the events to the queue. If the host has no memory for that, they stay where they are until the next call.
  // Returns true if the caller must call Deliver once it has released the growth lock.
  bool Post(std::vector<RegionEvent>& events) ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock);
  // If a callback throws, the later events stay in the queue for whichever thread posts next.
  void Deliver() ABSL_LOCKS_EXCLUDED(growth_lock, fence_lock, allocation_lock);

  // For the fork handlers. The thread that was delivering does not exist in the child.
  Mutex& mutex() ABSL_LOCK_RETURNED(mutex_) { return mutex_; }
  void EnterForkedChild() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { delivering_ = false; }

 private:
  // If the queue is empty, also ends this thread's turn to deliver.
  std::optional<RegionEvent> TakeNext();

  const Hooks& hooks_;
  Mutex mutex_ ABSL_ACQUIRED_AFTER(growth_lock);
  std::vector<RegionEvent> queue_ ABSL_GUARDED_BY(mutex_);
  size_t next_ ABSL_GUARDED_BY(mutex_) = 0;  // The events before this one have been delivered.
  bool delivering_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_REGION_NOTIFIER_H_
