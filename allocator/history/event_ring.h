// A bounded, lock-free buffer of numbered entries, in which the newest overwrite the oldest.
//
// Each slot is a sequence lock: its stamp is the entry's number, and kBusy while it is written. A
// reader checks the stamp before and after copying, so it never accepts a torn entry, and no writer
// ever waits. Open must happen before every other call.
#ifndef BFC_ALLOCATOR_HISTORY_EVENT_RING_H_
#define BFC_ALLOCATOR_HISTORY_EVENT_RING_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

#include "allocator/base/mapped_buffer.h"

namespace bfc {

template <typename Entry>
class EventRing {
 public:
  // Rounds up to a power of two. Does nothing the second time. Returns false if the host has no memory.
  [[nodiscard]] bool Open(uint64_t entries) {
    if (slots_.data() != nullptr) return true;
    mask_ = std::bit_ceil(entries) - 1;
    return slots_.Reserve(capacity() * sizeof(Slot));
  }
  void Prefault() { slots_.Prefault(capacity() * sizeof(Slot)); }
  uint64_t capacity() const { return mask_ + 1; }

  // For one writer at a time, who numbers the entries upwards from 1 or more.
  void Put(uint64_t number, const Entry& entry) {
    SlotOf(number).stamp.store(kBusy, std::memory_order_relaxed);
    Fill(number, entry);
  }

  // For any number of writers. The entry is lost if its slot's last writer is still in it.
  void Append(const Entry& entry) {
    const uint64_t number = appended_.fetch_add(1, std::memory_order_relaxed) + 1;
    if (SlotOf(number).stamp.exchange(kBusy, std::memory_order_acquire) != kBusy) Fill(number, entry);
  }
  uint64_t appended() const { return appended_.load(std::memory_order_relaxed); }

  // False if the entry is overwritten or not yet whole.
  bool Get(uint64_t number, Entry& entry) const {
    const Slot& slot = SlotOf(number);
    if (slot.stamp.load(std::memory_order_acquire) != number) return false;
    Words words;
    for (size_t i = 0; i < words.size(); ++i) words[i] = slot.words[i].load(std::memory_order_acquire);
    entry = std::bit_cast<Entry>(words);
    return slot.stamp.load(std::memory_order_relaxed) == number;
  }

  // Whichever entry is in the slot `index`. False if there is none, or it is being written.
  bool GetSlot(uint64_t index, Entry& entry) const {
    const uint64_t number = SlotOf(index).stamp.load(std::memory_order_acquire);
    return number != 0 && number != kBusy && Get(number, entry);
  }

  // What Append was given since `appended()` was `start`. Adds the entries that are gone to `lost`.
  std::vector<Entry> Since(uint64_t start, uint64_t& lost) const {
    const uint64_t last = appended();
    std::vector<Entry> entries;
    for (uint64_t number = std::max(start, last - std::min(last, capacity())) + 1; number <= last; ++number) {
      if (Entry entry; Get(number, entry)) entries.push_back(entry);
    }
    lost += last - start - entries.size();
    return entries;
  }

 private:
  static constexpr uint64_t kBusy = UINT64_MAX;
  using Words = std::array<uint64_t, sizeof(Entry) / 8>;

  struct Slot {
    std::atomic<uint64_t> stamp;
    std::array<std::atomic<uint64_t>, sizeof(Entry) / 8> words;
  };

  Slot& SlotOf(uint64_t number) const { return reinterpret_cast<Slot*>(slots_.data())[number & mask_]; }

  void Fill(uint64_t number, const Entry& entry) {
    Slot& slot = SlotOf(number);
    const auto words = std::bit_cast<Words>(entry);
#pragma GCC unroll 8
    for (size_t i = 0; i < words.size(); ++i) slot.words[i].store(words[i], std::memory_order_release);
    slot.stamp.store(number, std::memory_order_release);
  }

  MappedBuffer slots_;
  uint64_t mask_ = 0;
  std::atomic<uint64_t> appended_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_EVENT_RING_H_
