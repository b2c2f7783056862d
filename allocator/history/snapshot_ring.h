// The bytes in use after each of the latest actions. It is also the allocator's action counter.
//
// One thread at a time may Record; any number may Read meanwhile, without a lock. An entry is one
// atomic word, whose action is implied by its position, so it cannot tear. A reader checks the
// counter again after copying, and drops whatever the writer may have reached in between.
#ifndef BFC_ALLOCATOR_HISTORY_SNAPSHOT_RING_H_
#define BFC_ALLOCATOR_HISTORY_SNAPSHOT_RING_H_

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>

#include "bfc/stats.h"

namespace bfc {

class SnapshotRing {
 public:
  // At least one slot more than `entries`: the writer may be in that one. With 0 entries it is the only one.
  explicit SnapshotRing(uint64_t entries)
      : mask_(std::bit_ceil(entries + 1) - 1),
        slots_(std::make_unique<std::atomic<uint64_t>[]>(mask_ + 1)),
        entries_(entries) {}

  // For the one thread that may Record.
  uint64_t next_action() const { return actions_.load(std::memory_order_relaxed) + 1; }
  // `action` is what next_action gave.
  void Record(uint64_t action, uint64_t bytes_in_use) {
    slots_[action & mask_].store(bytes_in_use, std::memory_order_release);
    actions_.store(action, std::memory_order_release);
  }

  uint64_t actions() const { return actions_.load(std::memory_order_acquire); }

  // The entries that the ring still holds, up to `last`, which is a value that actions() gave.
  History Read(uint64_t last) const {
    History history;
    history.overwritten = last - std::min(last, entries_);
    history.snapshots.reserve(last - history.overwritten);
    for (uint64_t action = history.overwritten + 1; action <= last; ++action) {
      history.snapshots.push_back({action, slots_[action & mask_].load(std::memory_order_acquire)});
    }
    const uint64_t now = actions();
    const uint64_t lost = std::clamp(now - std::min(now, mask_), history.overwritten, last);
    history.snapshots.erase(history.snapshots.begin(), history.snapshots.begin() + (lost - history.overwritten));
    history.overwritten = lost;
    return history;
  }

  uint64_t bytes() const { return (mask_ + 1) * sizeof(uint64_t); }

 private:
  std::atomic<uint64_t> actions_ = 0;
  const uint64_t mask_;
  const std::unique_ptr<std::atomic<uint64_t>[]> slots_;
  const uint64_t entries_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_SNAPSHOT_RING_H_
