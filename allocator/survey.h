// Reads a pool's state into the dump layer's types. These take the allocation lock themselves, and
// hold it only to copy.
#ifndef BFC_ALLOCATOR_SURVEY_H_
#define BFC_ALLOCATOR_SURVEY_H_

#include "absl/status/status.h"
#include "allocator/config.h"
#include "allocator/dump/memory_map.h"
#include "allocator/dump/usage.h"
#include "allocator/pool_state.h"
#include "bfc/stats.h"

namespace bfc {

// Throws std::bad_alloc if the host has no memory for the copy.
MemoryMap TakeMap(const PoolState& state, const Config& config);

// The header and the totals, without a look at each chunk. Leaves out requested_bytes and chunks_free.
Usage TakeUsage(const PoolState& state, const Config& config, MapHeader& header);

Stats TakeStats(const PoolState& state, const Config& config);

// Recounts everything. Needs the growth mutex.
absl::Status ValidateState(const PoolState& state, const Config& config);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_SURVEY_H_
