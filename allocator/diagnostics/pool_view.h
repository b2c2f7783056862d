// The parts of a pool that the diagnostics read. It owns none of them, and the pool outlives every copy of it.
//
// The view needs no lock, but `state` and `streams` need the allocation lock as their methods say.
#ifndef BFC_ALLOCATOR_DIAGNOSTICS_POOL_VIEW_H_
#define BFC_ALLOCATOR_DIAGNOSTICS_POOL_VIEW_H_

#include "allocator/options/config.h"
#include "allocator/state/pool_state.h"
#include "allocator/streams/stream_table.h"
#include "bfc/backing.h"

namespace bfc {

struct PoolView {
  const Config& config;
  const PoolState& state;
  const StreamTable& streams;
  Backing& backing;  // Only for Totals and Properties, which any thread may call.
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DIAGNOSTICS_POOL_VIEW_H_
