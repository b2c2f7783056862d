// The count of a pool's actions, where an action is an allocation or a free. It is the pool's clock.
//
// It only ever rises, by one at a time. One thread at a time may advance it, and any number may read it meanwhile.
// A reader that sees a count also sees whatever the writer did before advancing to it.
#ifndef BFC_ALLOCATOR_HISTORY_ACTION_COUNTER_H_
#define BFC_ALLOCATOR_HISTORY_ACTION_COUNTER_H_

#include <atomic>
#include <cstdint>

#include "absl/base/macros.h"

namespace bfc {

class ActionCounter {
 public:
  uint64_t count() const { return count_.load(std::memory_order_acquire); }

  // These two are for the writer. `action` is what next() gave, which saves loading it again.
  uint64_t next() const { return count_.load(std::memory_order_relaxed) + 1; }
  void AdvanceTo(uint64_t action) {
    ABSL_ASSERT(action == next());
    count_.store(action, std::memory_order_release);
  }

 private:
  std::atomic<uint64_t> count_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_ACTION_COUNTER_H_
