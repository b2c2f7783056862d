// The bytes in use after each of a pool's latest actions, where an action is an allocation or a free.
//
// Action n is in slot n % (number of slots). A slot is one atomic word, so it cannot tear, but it does not say which
// action it is from. A reader therefore looks at the action counter again after copying, and drops the entries that the
// writer may have overwritten meanwhile.
//
// The writer must record an action before it advances the counter to it. One thread at a time may Record. Any number
// may Read meanwhile, without a lock. tests/model checks the memory orders.
#ifndef BFC_ALLOCATOR_HISTORY_SNAPSHOT_RING_H_
#define BFC_ALLOCATOR_HISTORY_SNAPSHOT_RING_H_

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>

#include "absl/base/macros.h"
#include "allocator/history/action_counter.h"
#include "bfc/stats.h"

namespace bfc {

class SnapshotRing {
 public:
  // There is at least one slot more than `entries`, because a reader cannot trust the slot that the writer fills next.
  // So even a ring of 0 entries has a slot, and Record needs no test for history being off.
  explicit SnapshotRing(uint64_t entries)
      : mask_(std::bit_ceil(entries + 1) - 1),
        slots_(std::make_unique<std::atomic<uint64_t>[]>(mask_ + 1)),
        entries_(entries) {}

  void Record(uint64_t action, uint64_t bytes_in_use) {
    slots_[action & mask_].store(bytes_in_use, std::memory_order_release);
  }

  // The entries that the ring still holds, up to the action `last`, which is a count that `actions` has given.
  History Read(uint64_t last, const ActionCounter& actions) const {
    ABSL_ASSERT(last < actions.next());
    History history;
    history.overwritten = last - std::min(last, entries_);
    history.snapshots.reserve(last - history.overwritten);
    for (uint64_t action = history.overwritten + 1; action <= last; ++action) {
      history.snapshots.push_back({action, slots_[action & mask_].load(std::memory_order_acquire)});
    }
    // The writer may already be storing action now + 1, whose slot is that of action now - mask_.
    const uint64_t now = actions.count();
    const uint64_t lost = std::clamp(now - std::min(now, mask_), history.overwritten, last);
    history.snapshots.erase(history.snapshots.begin(), history.snapshots.begin() + (lost - history.overwritten));
    history.overwritten = lost;
    return history;
  }

  uint64_t bytes() const { return (mask_ + 1) * sizeof(uint64_t); }

 private:
  const uint64_t mask_;
  const std::unique_ptr<std::atomic<uint64_t>[]> slots_;
  const uint64_t entries_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_SNAPSHOT_RING_H_
