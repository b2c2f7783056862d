// One attempt at a request that no single ready hole can serve.
//
// It tries ever costlier means: the stream's own frees joined with their neighbours; frees whose
// wait is over; new memory, or the gap of a two-ended pool; other streams' frees, behind a device-side
// wait; idle memory, released or moved; and blocking the host on every pending free. The last two
// never happen during a capture. The caller holds the growth mutex and no other lock.
#ifndef BFC_ALLOCATOR_MISS_H_
#define BFC_ALLOCATOR_MISS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "allocator/dump/memory_map.h"
#include "allocator/pool_state.h"
#include "allocator/stream_order.h"

namespace bfc {

class Miss {
 public:
  Miss(PoolState& state, Grower& grower, StreamOrder& streams, const Request& request)
      : state_(state), grower_(grower), streams_(streams), request_(request) {}

  // Null means that there is no room.
  absl::StatusOr<void*> Resolve();
  // Adds to a failure what Resolve met.
  void Explain(FailedRequest& failure) const;

 private:
  enum class Search {
    kOwn,       // The best fit in the common lane and the request's own.
    kBorrow,    // The best fit in every lane that the stream can wait for.
    kCheapest,  // Wherever the fewest new pages are needed.
    kBacked,    // Wherever no new page is needed.
  };
  enum class Effort { kReadyOnly, kGrow, kRelease };

  absl::StatusOr<void*> TryOwnThenBorrow(Effort effort);
  absl::StatusOr<void*> LastResort();
  absl::StatusOr<void*> Try(Search search, Effort effort);
  absl::StatusOr<void*> Finish(Search search, Effort effort, Place claimed);
  // These need the allocation lock.
  Place Find(Search search, Effort effort);
  void* Commit(Place claimed);
  // Makes a call to the Grower, and traces it. Turns a refusal into false, and remembers it.
  absl::StatusOr<bool> Grow(absl::FunctionRef<absl::StatusOr<bool>()> call);

  PoolState& state_;
  Grower& grower_;
  StreamOrder& streams_;
  const Request& request_;
  absl::Status refusal_;
  bool during_capture_ = false;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_MISS_H_
