// The lists other than the common one: their holes and totals, and a queue of those that hold anything.
// The queue lets a pool with many streams look at a few lists at a time. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_PENDING_LISTS_H_
#define BFC_ALLOCATOR_CORE_PENDING_LISTS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "allocator/core/bins.h"
#include "allocator/core/chunk.h"

namespace bfc {

struct PendingList {
  uint64_t bytes = 0;            // In holes and claimed pieces.
  uint64_t sealed = 0;           // Holes freed by this timestamp merge with no other free.
  uint64_t oldest = UINT64_MAX;  // No hole was freed before this timestamp.
  uint64_t scans_to_skip = 0;
  bool is_queued = false;
  FreeListId next_in_queue = kCommonList;
  std::array<Bins, kZones> bins;
};

class PendingLists {
 public:
  // PendingLists count from 1.
  FreeListId last() const { return lists_.size(); }
  PendingList& operator[](FreeListId list) { return *lists_[list - 1]; }
  const PendingList& operator[](FreeListId list) const { return *lists_[list - 1]; }

  // Makes sure that the list exists.
  void Open(FreeListId list) {
    while (last() < list) lists_.push_back(std::make_unique<PendingList>());
  }

  // Books a free.
  void Add(FreeListId list, uint64_t bytes, uint64_t timestamp) {
    PendingList& entry = (*this)[list];
    entry.bytes += bytes;
    entry.oldest = std::min(entry.oldest, timestamp);
    if (!entry.is_queued) Enqueue(list);
  }

  // False only if every list is empty.
  bool may_hold_any() const { return queued_ != 0; }

  // Up to `most` lists that are not empty, sorted. They go to the back of the queue.
  std::vector<FreeListId> TakeTurns(size_t most) {
    std::vector<FreeListId> taken;
    taken.reserve(std::min(most, queued_));
    for (size_t left = queued_; left != 0 && taken.size() < most; --left) {
      const FreeListId list = Dequeue();
      if ((*this)[list].bytes == 0) continue;
      Enqueue(list);
      taken.push_back(list);
    }
    std::sort(taken.begin(), taken.end());
    return taken;
  }

  uint64_t pending_bytes() const {
    uint64_t bytes = 0;
    for (FreeListId list = front_; list != kCommonList; list = (*this)[list].next_in_queue)
      bytes += (*this)[list].bytes;
    return bytes;
  }

 private:
  void Enqueue(FreeListId list) {
    (queued_++ == 0 ? front_ : (*this)[back_].next_in_queue) = list;
    back_ = list;
    (*this)[list].is_queued = true;
  }

  FreeListId Dequeue() {
    --queued_;
    PendingList& entry = (*this)[front_];
    entry.is_queued = false;
    return std::exchange(front_, std::exchange(entry.next_in_queue, kCommonList));
  }

  std::vector<std::unique_ptr<PendingList>> lists_;
  FreeListId front_ = kCommonList;
  FreeListId back_ = kCommonList;
  size_t queued_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_PENDING_LISTS_H_
