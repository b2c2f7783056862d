// The lanes other than the common one: their holes and totals, and a queue of those that hold anything.
// The queue lets a pool with many streams look at a few lanes at a time. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_LANES_H_
#define BFC_ALLOCATOR_CORE_LANES_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "allocator/core/bins.h"
#include "allocator/core/chunk.h"

namespace bfc {

struct PendingLane {
  uint64_t bytes = 0;            // In holes and claimed pieces.
  uint64_t sealed = 0;           // Holes freed by this date merge with no other free.
  uint64_t oldest = UINT64_MAX;  // No hole was freed before this date.
  uint64_t scans_to_skip = 0;
  bool is_queued = false;
  Lane next_in_queue = kCommonLane;
  std::array<Bins, kZones> bins;
};

class Lanes {
 public:
  // Lanes count from 1.
  Lane last() const { return lanes_.size(); }
  PendingLane& operator[](Lane lane) { return *lanes_[lane - 1]; }
  const PendingLane& operator[](Lane lane) const { return *lanes_[lane - 1]; }

  // Makes sure that the lane exists.
  void Open(Lane lane) {
    while (last() < lane) lanes_.push_back(std::make_unique<PendingLane>());
  }

  // Books a free.
  void Add(Lane lane, uint64_t bytes, uint64_t date) {
    PendingLane& entry = (*this)[lane];
    entry.bytes += bytes;
    entry.oldest = std::min(entry.oldest, date);
    if (!entry.is_queued) Enqueue(lane);
  }

  // False only if every lane is empty.
  bool may_hold_any() const { return queued_ != 0; }

  // Up to `most` lanes that are not empty, sorted. They go to the back of the queue.
  std::vector<Lane> TakeTurns(size_t most) {
    std::vector<Lane> taken;
    taken.reserve(std::min(most, queued_));
    for (size_t left = queued_; left != 0 && taken.size() < most; --left) {
      const Lane lane = Dequeue();
      if ((*this)[lane].bytes == 0) continue;
      Enqueue(lane);
      taken.push_back(lane);
    }
    std::sort(taken.begin(), taken.end());
    return taken;
  }

  uint64_t pending_bytes() const {
    uint64_t bytes = 0;
    for (Lane lane = front_; lane != kCommonLane; lane = (*this)[lane].next_in_queue) bytes += (*this)[lane].bytes;
    return bytes;
  }

 private:
  void Enqueue(Lane lane) {
    (queued_++ == 0 ? front_ : (*this)[back_].next_in_queue) = lane;
    back_ = lane;
    (*this)[lane].is_queued = true;
  }

  Lane Dequeue() {
    --queued_;
    PendingLane& entry = (*this)[front_];
    entry.is_queued = false;
    return std::exchange(front_, std::exchange(entry.next_in_queue, kCommonLane));
  }

  std::vector<std::unique_ptr<PendingLane>> lanes_;
  Lane front_ = kCommonLane;
  Lane back_ = kCommonLane;
  size_t queued_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_LANES_H_
