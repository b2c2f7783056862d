// Searches of a paged pool's common holes, in either zone, that look at what is backed. A pool at its
// limit turns to them when the best fit would need a page that it cannot have. They need the
// allocation lock, and let others have it on the way.
#ifndef BFC_ALLOCATOR_GROWTH_PAGE_SEARCH_H_
#define BFC_ALLOCATOR_GROWTH_PAGE_SEARCH_H_

#include <cstdint>
#include <vector>

#include "allocator/core/placement.h"
#include "allocator/growth/pool_memory.h"

namespace bfc {

// The best fit among the places that need no new page, in holes of at least `least_hole`. Unless it
// `takes_pending` bytes of mixed holes, it gives up on a zone after hundreds of those that are of no use.
Place BackedPlace(const PoolMemory& memory, BlockSpec spec, uint64_t least_hole, bool takes_pending);

// The place that adds least to the memory that cannot be released, if BackedPlace has found none. It
// takes a mixed hole like any other. `pinned` is in address order.
Place CheapestPlace(const PoolMemory& memory, BlockSpec spec, const std::vector<AddressRange>& pinned);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_PAGE_SEARCH_H_
