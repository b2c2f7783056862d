// A range of the heap that has been set aside, and that goes back to the heap unless it is committed or retired.
//
// Mapping pages or waiting for a stream cannot be done under the allocation lock. A claim keeps other threads from
// taking the range, or merging with it, while the lock is released. Because the claim gives itself back, an error or
// an exception on the way leaves the heap as it was.
//
// One thread uses a claim at a time. The destructor takes the allocation lock, so declare the claim outside the scope
// that holds it.
#ifndef BFC_ALLOCATOR_STATE_CLAIMED_PLACE_H_
#define BFC_ALLOCATOR_STATE_CLAIMED_PLACE_H_

#include <optional>
#include <utility>

#include "absl/base/macros.h"
#include "allocator/core/heap.h"
#include "allocator/state/locks.h"
#include "allocator/state/pool_state.h"
#include "bfc/backing.h"

namespace bfc {

class ClaimedPlace {
 public:
  // Holds nothing at first.
  explicit ClaimedPlace(PoolState& state) : state_(state) {}
  ClaimedPlace(ClaimedPlace&& other) noexcept : state_(other.state_), place_(std::exchange(other.place_, {})) {}
  ClaimedPlace& operator=(ClaimedPlace&&) = delete;

  ~ClaimedPlace() ABSL_LOCKS_EXCLUDED(allocation_lock) {
    if (!place_) return;
    SpinLockHolder hold(state_.lock());
    GiveBack();
  }

  explicit operator bool() const { return static_cast<bool>(place_); }
  // `first` is the record of its first piece. It has one piece for each hole that it covers.
  Place place() const { return place_; }
  AddressRange range() const { return {place_.address, place_.size}; }

  // Unless `place` is one whole hole, Heap::ReserveRecords must have succeeded just before.
  void Claim(Place place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
    ABSL_ASSERT(!place_);
    place_ = state_.heap().Claim(place);
  }
  // Frees a live block straight into this claim, so that nobody can reuse it yet. The caller records the free.
  void ClaimFreedBlock(const Heap::Lookup& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
    ABSL_ASSERT(!place_);
    place_ = state_.heap().FreeAndClaim(block);
  }

  // Each of these ends the claim.

  // Makes the range a live block, which the caller records. For `list`, see Heap::Commit.
  NewBlock Commit(std::optional<FreeListId> list = std::nullopt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
    ABSL_ASSERT(state_.memory().IsBacked(place_));
    return state_.heap().Commit(Take(), list);
  }
  // For one whole pending hole whose wait is over: makes it free for everyone.
  void Retire() ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) { state_.Retire(Take()); }
  // Puts each piece back in the free list that it came from.
  void GiveBack() ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) { state_.heap().GiveBack(Take()); }

 private:
  Place Take() {
    ABSL_ASSERT(place_);
    return std::exchange(place_, {});
  }

  PoolState& state_;
  Place place_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STATE_CLAIMED_PLACE_H_
