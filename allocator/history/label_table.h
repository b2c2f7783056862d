// The process's labels: names, some with a call stack, under the 32-bit ids that blocks carry.
//
// An entry is in use while it has holds, which are counted, or while a block or a trace carries its id, which is
// not counted so that allocating and freeing cost nothing. label_sweeper.h finds the entries that are neither.
// No call takes time in proportion to the table's size. Thread-safe; its lock comes after every other.
#ifndef BFC_ALLOCATOR_HISTORY_LABEL_TABLE_H_
#define BFC_ALLOCATOR_HISTORY_LABEL_TABLE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "allocator/base/fork_guard.h"
#include "allocator/base/spin_lock.h"

namespace bfc {

// Return addresses, innermost first.
using CallStack = std::vector<const void*>;

class LabelTable {
 public:
  // The first labels are never reclaimed. A program with no more than these counts no holds and never sweeps.
  static constexpr uint32_t kPermanent = 4096;
  static constexpr uint32_t kMostEntries = 1 << 22;

  // Never destroyed, since blocks may be allocated and dumped during static destruction.
  static LabelTable& Get();

  // Both give the caller a hold on the id. Add makes the entry if it is new, and is empty if the table is full.
  std::optional<uint32_t> Find(std::string_view name, const CallStack& stack);
  std::optional<uint32_t> Add(std::string name, CallStack stack);

  // For an id that the caller has no hold on, but that a live block carries. False if it has been reclaimed.
  bool TakeHold(uint32_t id);
  // These two need a hold or a pin, and take no lock.
  static void CopyHold(uint32_t id) {
    if (id >= kPermanent) At(id).holds.fetch_add(1, std::memory_order_relaxed);
  }
  static void DropHold(uint32_t id) {
    // The release lets a sweep that finds no holds see every block that was allocated under them.
    if (id >= kPermanent) At(id).holds.fetch_sub(1, std::memory_order_release);
  }
  // Needs a hold. Keeps the entry for the life of the process.
  void Pin(uint32_t id);
  // Needs a pin, so the text lasts as long as the process.
  std::string_view PinnedName(uint32_t id);

  // Empty for an id that has been reclaimed.
  std::string Name(uint32_t id);
  CallStack Stack(uint32_t id);

  // The three parts of a sweep. The first and last take the slots from `first` on, and say if there are more.
  bool NominateUnheld(uint32_t first, uint32_t count);
  void Keep(std::span<const uint32_t> ids);
  bool ReclaimNominated(uint32_t first, uint32_t count);

  // These take no lock.
  uint32_t entries() const { return entries_.load(std::memory_order_relaxed); }
  uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }

 private:
  // Slot 0 is "no label", and also ends the lists.
  struct Slot {
    std::string name;
    CallStack stack;
    // The slot's index, plus kMostEntries for each time that it was reclaimed. An id that has outlived its entry
    // therefore finds no name, rather than another label's.
    uint32_t id = 0;
    uint32_t hash = 0;
    uint32_t next = 0;    // In its bucket, or among the free slots.
    uint32_t bucket = 0;  // The first entry in the bucket that has this slot's index.
    std::atomic<uint32_t> holds = 0;
    bool is_used = false;
    bool is_pinned = false;
    bool is_nominated = false;  // The running sweep has found no use of it so far.

    uint64_t heap_bytes() const;
  };

  // Slots come in segments that never move, so that holds can be counted without the lock.
  static constexpr uint32_t kSegmentSlots = 128;

  LabelTable();

  static Slot& At(uint32_t id) { return segments_[id % kMostEntries / kSegmentSlots][id % kSegmentSlots]; }

  // These need the lock.
  Slot* EntryOf(uint32_t id) const;
  uint32_t& BucketOf(uint32_t hash) const;
  std::optional<uint32_t> FindAndHold(uint32_t hash, std::string_view name, const CallStack& stack);
  static void Hold(Slot& slot);
  void Link(Slot& slot);
  void AddSlot();
  void Reclaim(Slot& slot);

  // Static, so that the part that is not in use takes no memory.
  static std::array<Slot*, kMostEntries / kSegmentSlots> segments_;

  SpinLock lock_;
  uint32_t slots_ = 1;  // Also the number of buckets.
  uint32_t first_free_ = 0;
  std::atomic<uint32_t> entries_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  ForkGuard fork_guard_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_LABEL_TABLE_H_
