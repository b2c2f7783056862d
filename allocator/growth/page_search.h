// Searches of a paged pool's common holes that take into account which pages are backed.
//
// A pool at its limit turns to them when the best fit would need a page that it cannot have. They look in both zones.
// They need the allocation lock and yield it on the way, so the heap may change during a call. The place that they
// return is valid when they return.
#ifndef BFC_ALLOCATOR_GROWTH_PAGE_SEARCH_H_
#define BFC_ALLOCATOR_GROWTH_PAGE_SEARCH_H_

#include <cstdint>

#include "allocator/core/placement.h"
#include "allocator/growth/pin_set.h"
#include "allocator/state/pool_state.h"

namespace bfc {

// The best fit among the places that need no new page, in holes of at least `least_hole` bytes. Unless
// `takes_pending`, it avoids the pending bytes of mixed holes, and gives up on a zone after hundreds of such holes.
Place BackedPlace(const PoolState& state, BlockSpec spec, uint64_t least_hole, bool takes_pending)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);

// For when BackedPlace has found nothing: the place that makes the fewest pages unreleasable, and so leaves the most
// idle pages to back it with. It takes a mixed hole like any other.
Place CheapestPlace(const PoolState& state, BlockSpec spec, PinSet& pins)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_PAGE_SEARCH_H_
