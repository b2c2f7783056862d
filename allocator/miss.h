// One attempt at a request that no single ready hole can serve.
//
// It tries ever costlier means:
//  1. the stream's own frees, joined with their neighbours;
//  2. frees whose wait is over, and new memory, or the gap of a two-ended pool;
//  3. other streams' frees, behind a device-side wait;
//  4. any hole that is backed, though it is not the best fit;
//  5. idle memory, released or moved;
//  6. all of those again, looking at every stream and every pending free, not just at a few;
//  7. blocking the host on every pending free.
// Steps 5 and 7 never happen during a capture. The caller holds the growth mutex and no other lock.
#ifndef BFC_ALLOCATOR_MISS_H_
#define BFC_ALLOCATOR_MISS_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "allocator/dump/memory_map.h"
#include "allocator/pool_state.h"
#include "allocator/stream_order.h"

namespace bfc {

class Miss {
 public:
  Miss(PoolState& state, Grower& grower, StreamOrder& streams, const Request& request)
      : state_(state), grower_(grower), streams_(streams), request_(request), freeze_(streams) {}

  // Null means that there is no room.
  absl::StatusOr<void*> Resolve();
  // Adds to a failure what Resolve met.
  void Explain(FailedRequest& failure) const;

 private:
  enum class Search {
    kOwn,       // The best fit in the common list and the request's own.
    kBorrow,    // The best fit in every list that the stream can wait for.
    kPending,   // Any one hole of those lists, in either zone. Such a hole is always backed.
    kBacked,    // Wherever in the common holes no new page is needed.
    kCheapest,  // Wherever in them the fewest new pages are needed.
  };
  enum class Effort { kReadyOnly, kGrow, kRelease };

  // Steps 2 to 5.
  absl::StatusOr<void*> TryWithoutBlocking();
  absl::StatusOr<void*> TryOwnThenBorrow(Effort effort);
  absl::StatusOr<void*> TryBacked();
  absl::StatusOr<void*> LastResort();
  absl::StatusOr<void*> Try(Search search, Effort effort);
  absl::StatusOr<void*> Finish(bool borrows, Effort effort, Place claimed);
  bool MayBorrow() const { return request_.stream && !request_.in_capture(); }
  // These need the allocation lock. A search may let other threads have it on the way.
  TrackedStream* OwnSource() const { return request_.stream ? state_.sources.Find(request_.key) : nullptr; }
  std::vector<FreeListId> ListsFor(Search search, StreamOrder::Scope scope);
  Place Find(Search search, Effort effort);
  Place FindRun(const UsableLists& usable, Zone zone, Effort effort);
  Place FindBacked(bool takes_pending) const;
  Place FindPending();
  void SeparateUnlessHome();
  void* Commit(Place claimed);
  // Makes a call to the Grower, and traces it. Turns a refusal into false, and remembers it.
  absl::StatusOr<bool> Grow(absl::FunctionRef<absl::StatusOr<bool>()> call);

  PoolState& state_;
  Grower& grower_;
  StreamOrder& streams_;
  const Request& request_;
  const StreamOrder::Freeze freeze_;
  StreamOrder::Scope scope_ = StreamOrder::Scope::kSome;
  absl::Status refusal_;
  bool during_capture_ = false;
  // There can be millions of holes that would fit only by luck of alignment. They are not searched again
  // if nothing has changed for this request, nor while other requests queue behind it.
  bool skips_misfits_ = false;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_MISS_H_
