// The process's labels: names, some with a call stack, under the 32-bit ids that blocks carry.
//
// An entry is in use while it has holds, or while a block or a trace carries its id. Holds are counted. Blocks and
// traces are not, so that allocating and freeing pay nothing for labels. label_sweeper.h finds the unused entries.
//
// Invariants: no two entries have the same name and stack, and an entry that has a hold or is immortal is never
// reclaimed. No call takes time in proportion to the table's size.
//
// Thread-safe. Its lock is the last in the lock order, so it may be called under any other.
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

#include "absl/base/macros.h"
#include "absl/base/thread_annotations.h"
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

  // Both give the caller a hold on the id. Find returns nothing if there is no such entry. Add then makes one, and
  // returns nothing only if the table is full.
  std::optional<uint32_t> Find(std::string_view name, const CallStack& stack) ABSL_LOCKS_EXCLUDED(lock_);
  std::optional<uint32_t> Add(std::string name, CallStack stack) ABSL_LOCKS_EXCLUDED(lock_);

  // Takes a first hold on an id, such as one that a block carries. Returns false if it has been reclaimed.
  bool TakeHold(uint32_t id) ABSL_LOCKS_EXCLUDED(lock_);
  // Adds a hold on an id that has a hold already, or is immortal. Like DropHold, it takes no lock.
  static void CopyHold(uint32_t id) {
    if (id >= kPermanent) At(id).holds.fetch_add(1, std::memory_order_relaxed);
  }
  static void DropHold(uint32_t id) {
    ABSL_ASSERT(id < kPermanent || At(id).holds.load(std::memory_order_relaxed) != 0);
    // With release order, a sweep that finds no holds also sees every block that was allocated under them.
    if (id >= kPermanent) At(id).holds.fetch_sub(1, std::memory_order_release);
  }
  // Keeps the entry for the life of the process. The caller must have a hold on it.
  void MakeImmortal(uint32_t id) ABSL_LOCKS_EXCLUDED(lock_);
  // The id must be immortal, and so the text lasts as long as the process.
  std::string_view ImmortalName(uint32_t id) ABSL_LOCKS_EXCLUDED(lock_);

  // Empty for an id that has been reclaimed.
  std::string Name(uint32_t id) ABSL_LOCKS_EXCLUDED(lock_);
  CallStack Stack(uint32_t id) ABSL_LOCKS_EXCLUDED(lock_);

  // The table's part in a sweep: it nominates entries for reclaiming, withdraws the nominations of the ids that the
  // sweep finds in use, and reclaims the rest. The first and the last work on `count` slots from `first`, and return
  // whether there are more slots after those.
  bool NominateUnheld(uint32_t first, uint32_t count) ABSL_LOCKS_EXCLUDED(lock_);
  void Keep(std::span<const uint32_t> ids) ABSL_LOCKS_EXCLUDED(lock_);
  bool ReclaimNominated(uint32_t first, uint32_t count) ABSL_LOCKS_EXCLUDED(lock_);

  // These take no lock.
  uint32_t entries() const { return entries_.load(std::memory_order_relaxed); }
  uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }

 private:
  // A used slot is in the chain of one hash bucket, and any other is in the chain of free slots. Slot 0 is in neither:
  // it stands for "no label", and its index ends a chain. `lock_` guards every field but `holds`, which an annotation
  // here has no way to say.
  struct Slot {
    std::string name;
    CallStack stack;
    // The slot's index, plus kMostEntries for each time that it was reclaimed. An id that has outlived its entry
    // therefore finds no name, rather than another label's.
    uint32_t id = 0;
    uint32_t hash = 0;
    uint32_t next = 0;  // The index of the next slot in its chain.
    // The head of the bucket whose number is this slot's index. It has nothing to do with this slot's own entry, and is
    // here so that the buckets grow with the slots.
    uint32_t bucket = 0;
    std::atomic<uint32_t> holds = 0;
    bool is_used = false;
    bool is_immortal = false;
    bool is_nominated = false;  // The running sweep has found no use of it so far.

    uint64_t heap_bytes() const;
  };

  // Slots come in segments that never move, so that holds can be counted without the lock.
  static constexpr uint32_t kSegmentSlots = 128;

  LabelTable();

  static Slot& At(uint32_t id) { return segments_[id % kMostEntries / kSegmentSlots][id % kSegmentSlots]; }

  // Null if the id has been reclaimed.
  Slot* EntryOf(uint32_t id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  uint32_t& BucketOf(uint32_t hash) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  std::optional<uint32_t> FindAndHold(uint32_t hash, std::string_view name, const CallStack& stack)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void Hold(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void Link(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void AddSlot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void Reclaim(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  // Each pointer is set once, under the lock, before any id in its segment is given out. The array is static so that
  // the part which is not in use takes no memory.
  static std::array<Slot*, kMostEntries / kSegmentSlots> segments_;

  // Every scope that names its label by text takes this lock. docs/architecture.md has what SpinLock gains here.
  SpinLock lock_;
  uint32_t slot_count_ ABSL_GUARDED_BY(lock_) = 1;  // Also the number of buckets.
  uint32_t first_free_ ABSL_GUARDED_BY(lock_) = 0;
  // These two are written under the lock, and read without it.
  std::atomic<uint32_t> entries_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  ForkGuard fork_guard_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_LABEL_TABLE_H_
