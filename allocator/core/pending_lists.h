// The pending lists, which are all the free lists but the common one: their holes, their totals, and a round-robin
// queue of them. The queue lets a pool with many streams poll a few lists at a time, and still reach every one.
//
// Invariant: every list that holds any bytes is in the queue. An empty list may be there too, until its turn comes, so
// that taking a list's last hole costs nothing extra. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_PENDING_LISTS_H_
#define BFC_ALLOCATOR_CORE_PENDING_LISTS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/macros.h"
#include "allocator/core/bins.h"
#include "allocator/core/chunk.h"

namespace bfc {

struct PendingList {
  uint64_t bytes = 0;            // The total of its holes and claimed pieces.
  uint64_t sealed = 0;           // A hole with this timestamp or an earlier one merges with no other free.
  uint64_t oldest = UINT64_MAX;  // A lower bound on the timestamps of its holes.
  uint64_t scans_to_skip = 0;    // See Heap::ForEachFreedBy.
  bool is_queued = false;
  FreeListId next_in_queue = kCommonList;  // kCommonList ends the queue.
  std::array<Bins, kZones> bins;
};

class PendingLists {
 public:
  // The lists are numbered from 1 to last(), since 0 is the common list.
  FreeListId last() const { return lists_.size(); }
  PendingList& operator[](FreeListId list) {
    ABSL_ASSERT(list != kCommonList && list <= last());
    return *lists_[list - 1];
  }
  const PendingList& operator[](FreeListId list) const {
    ABSL_ASSERT(list != kCommonList && list <= last());
    return *lists_[list - 1];
  }

  // Makes sure that the lists up to this one exist. Existing lists do not move.
  void Open(FreeListId list) {
    ABSL_ASSERT(list <= kListMask);
    while (last() < list) lists_.push_back(std::make_unique<PendingList>());
  }

  // Counts a free. The heap puts its hole in the list's bins.
  void Add(FreeListId list, uint64_t bytes, uint64_t timestamp) {
    PendingList& entry = (*this)[list];
    entry.bytes += bytes;
    entry.oldest = std::min(entry.oldest, timestamp);
    if (!entry.is_queued) Enqueue(list);
  }

  // If this is false, every list is empty. It may stay true for a while after they have become so.
  bool may_hold_any() const { return queued_ != 0; }

  // Returns the next `most` lists that are not empty, or as many as there are, in rising order. They go to the back of
  // the queue, so the next call returns others. The empty lists that it meets leave the queue.
  std::vector<FreeListId> NextListsToPoll(size_t most) {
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

  // Linear in the length of the queue.
  uint64_t pending_bytes() const {
    uint64_t bytes = 0;
    for (FreeListId list = front_; list != kCommonList; list = (*this)[list].next_in_queue)
      bytes += (*this)[list].bytes;
    return bytes;
  }

 private:
  void Enqueue(FreeListId list) {
    ABSL_ASSERT(!(*this)[list].is_queued);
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
  FreeListId back_ = kCommonList;  // Stale while the queue is empty.
  size_t queued_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_PENDING_LISTS_H_
