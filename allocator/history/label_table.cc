// The hash table grows by linear hashing. Each new slot brings one new bucket, which is split off from one old bucket,
// so the table is never rebuilt as a whole.
#include "allocator/history/label_table.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

namespace bfc {
namespace {

uint32_t HashOf(std::string_view name, const CallStack& stack) {
  const std::hash<std::string_view> hash;
  if (stack.empty()) return hash(name);
  return hash(name) ^ hash({reinterpret_cast<const char*>(stack.data()), stack.size() * sizeof(const void*)});
}

}  // namespace

constinit std::array<LabelTable::Slot*, LabelTable::kMostEntries / LabelTable::kSegmentSlots> LabelTable::segments_ =
    {};

uint64_t LabelTable::Slot::heap_bytes() const {
  const bool is_name_in_place = name.capacity() == std::string().capacity();
  return (is_name_in_place ? 0 : name.capacity() + 1) + stack.capacity() * sizeof(const void*);
}

LabelTable& LabelTable::Get() {
  static auto* const table = new LabelTable;
  return *table;
}

LabelTable::LabelTable()
    : fork_guard_([this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.Acquire(); },
                  [this](bool /*in_child*/) ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.Release(); }) {
  segments_[0] = new Slot[kSegmentSlots];
  bytes_ = kSegmentSlots * sizeof(Slot);
}

std::optional<uint32_t> LabelTable::Find(std::string_view name, const CallStack& stack) {
  const uint32_t hash = HashOf(name, stack);
  SpinLockHolder hold(lock_);
  return FindAndHold(hash, name, stack);
}

std::optional<uint32_t> LabelTable::Add(std::string name, CallStack stack) {
  const uint32_t hash = HashOf(name, stack);
  SpinLockHolder hold(lock_);
  if (const std::optional<uint32_t> found = FindAndHold(hash, name, stack)) return found;
  if (first_free_ == 0 && slot_count_ == kMostEntries) return std::nullopt;
  if (first_free_ == 0) AddSlot();

  Slot& slot = At(first_free_);
  first_free_ = slot.next;
  slot.name = std::move(name);
  slot.stack = std::move(stack);
  slot.hash = hash;
  slot.is_used = true;
  Link(slot);
  Hold(slot);
  ++entries_;
  bytes_ += slot.heap_bytes();
  return slot.id;
}

bool LabelTable::TakeHold(uint32_t id) {
  if (id < kPermanent) return true;
  SpinLockHolder hold(lock_);
  Slot* const slot = EntryOf(id);
  if (slot != nullptr) Hold(*slot);
  return slot != nullptr;
}

void LabelTable::MakeImmortal(uint32_t id) {
  if (id < kPermanent) return;
  SpinLockHolder hold(lock_);
  ABSL_ASSERT(EntryOf(id) != nullptr && At(id).holds.load(std::memory_order_relaxed) != 0);
  At(id).is_immortal = true;
}

std::string_view LabelTable::ImmortalName(uint32_t id) {
  SpinLockHolder hold(lock_);
  ABSL_ASSERT(id < kPermanent || At(id).is_immortal);
  return At(id).name;
}

std::string LabelTable::Name(uint32_t id) {
  SpinLockHolder hold(lock_);
  const Slot* const slot = EntryOf(id);
  return slot != nullptr ? slot->name : std::string();
}

CallStack LabelTable::Stack(uint32_t id) {
  SpinLockHolder hold(lock_);
  const Slot* const slot = EntryOf(id);
  return slot != nullptr ? slot->stack : CallStack();
}

bool LabelTable::NominateUnheld(uint32_t first, uint32_t count) {
  SpinLockHolder hold(lock_);
  for (uint32_t index = std::max(first, kPermanent); index < std::min(first + count, slot_count_); ++index) {
    Slot& slot = At(index);
    slot.is_nominated = slot.is_used && !slot.is_immortal && slot.holds.load(std::memory_order_acquire) == 0;
  }
  return first + count < slot_count_;
}

void LabelTable::Keep(std::span<const uint32_t> ids) {
  SpinLockHolder hold(lock_);
  for (const uint32_t id : ids) {
    if (Slot* const slot = EntryOf(id)) slot->is_nominated = false;
  }
}

bool LabelTable::ReclaimNominated(uint32_t first, uint32_t count) {
  SpinLockHolder hold(lock_);
  for (uint32_t index = first; index < std::min(first + count, slot_count_); ++index) {
    if (At(index).is_nominated) Reclaim(At(index));
  }
  return first + count < slot_count_;
}

LabelTable::Slot* LabelTable::EntryOf(uint32_t id) const {
  return id % kMostEntries < slot_count_ && At(id).id == id ? &At(id) : nullptr;
}

uint32_t& LabelTable::BucketOf(uint32_t hash) const {
  const uint32_t round = std::bit_ceil(slot_count_);
  const uint32_t index = hash & (round - 1);
  // A bucket that does not exist yet is still part of the one that it will be split from.
  return At(index < slot_count_ ? index : index - round / 2).bucket;
}

std::optional<uint32_t> LabelTable::FindAndHold(uint32_t hash, std::string_view name, const CallStack& stack) {
  for (uint32_t index = BucketOf(hash); index != 0; index = At(index).next) {
    Slot& slot = At(index);
    if (slot.hash != hash || slot.name != name || slot.stack != stack) continue;
    Hold(slot);
    return slot.id;
  }
  return std::nullopt;
}

void LabelTable::Hold(Slot& slot) {
  // The holder may put the label on a block that the running sweep has already scanned, so that sweep must keep it.
  slot.is_nominated = false;
  CopyHold(slot.id);
}

void LabelTable::Link(Slot& slot) { slot.next = std::exchange(BucketOf(slot.hash), slot.id % kMostEntries); }

void LabelTable::AddSlot() {
  ABSL_ASSERT(first_free_ == 0 && slot_count_ < kMostEntries);
  if (slot_count_ % kSegmentSlots == 0) {
    segments_[slot_count_ / kSegmentSlots] = new Slot[kSegmentSlots];
    bytes_ += kSegmentSlots * sizeof(Slot);
  }
  const uint32_t added = slot_count_++;
  At(added).id = added;
  first_free_ = added;
  // Shares out the entries of the bucket that the new one is split from.
  for (uint32_t index = std::exchange(At(added - std::bit_floor(added)).bucket, 0); index != 0;) {
    Slot& moved = At(index);
    index = moved.next;
    Link(moved);
  }
}

void LabelTable::Reclaim(Slot& slot) {
  ABSL_ASSERT(slot.is_used && !slot.is_immortal && slot.holds.load(std::memory_order_relaxed) == 0);
  const uint32_t index = slot.id % kMostEntries;
  uint32_t* link = &BucketOf(slot.hash);
  while (*link != index) link = &At(*link).next;
  *link = slot.next;

  --entries_;
  bytes_ -= slot.heap_bytes();
  // Swapping frees their memory, which clearing them would keep.
  std::string().swap(slot.name);
  CallStack().swap(slot.stack);
  slot.id += kMostEntries;
  slot.is_used = false;
  slot.is_nominated = false;
  slot.next = std::exchange(first_free_, index);
}

}  // namespace bfc
