// An allocator's counters, all taken at one moment. Sizes count padding.
#ifndef BFC_STATS_H_
#define BFC_STATS_H_

#include <cstdint>
#include <vector>

namespace bfc {

struct Stats {
  // Since creation or the last ClearStats.
  uint64_t num_allocs = 0;
  uint64_t num_frees = 0;
  uint64_t num_failures = 0;
  // Times that memory was taken from, moved within or given back to the backing.
  uint64_t num_backing_calls = 0;
  uint64_t peak_bytes_in_use = 0;
  uint64_t peak_pool_bytes = 0;
  uint64_t largest_alloc_size = 0;

  uint64_t chunks_in_use = 0;
  uint64_t bytes_in_use = 0;
  // Freed, but not yet known to be finished with by a stream or a graph.
  uint64_t pending_bytes = 0;
  // Held from the backing: in use, pending or free.
  uint64_t pool_bytes = 0;
  uint64_t largest_free_block_bytes = 0;
  uint64_t bytes_limit = 0;
  // Host memory that the allocator's own tables take, and the labels that all allocators share.
  uint64_t bookkeeping_bytes = 0;

  // Pages taken out of one hole to back a block elsewhere, because the limit or the device had no room
  // for new ones. Each costs driver calls. Since creation or the last ClearStats.
  uint64_t num_page_moves = 0;
};

// The bytes in use after one action. Each allocation and each free is an action, counted from 1.
struct Snapshot {
  uint64_t action_count = 0;
  uint64_t bytes_in_use = 0;
};

struct History {
  // Consecutive actions, oldest first.
  std::vector<Snapshot> snapshots;
  // The earlier actions, which the ring no longer holds.
  uint64_t overwritten = 0;
};

}  // namespace bfc

#endif  // BFC_STATS_H_
