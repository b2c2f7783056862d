#include "allocator/diagnostics/validation.h"

#include "allocator/base/status_macros.h"

namespace bfc {
namespace {

absl::Status ValidateHoles(const PoolView& pool) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
  const Heap& heap = pool.state.heap();
  const Chunks chunks = heap.chunks();
  for (const ChunkRef sentinel : heap.regions()) {
    for (ChunkRef ref = chunks[sentinel].next; ref != sentinel; ref = chunks[ref].next) {
      const Chunk& chunk = chunks[ref];
      // Only the debugger's quarantine keeps a claim without the growth lock.
      if (chunk.is_claimed() && !pool.config.debug) {
        return absl::InternalError("a hole was set aside and never put back");
      }
      if (chunk.is_hole() && !chunk.is_common_hole() && pool.streams.StreamsOf(chunk.list()).empty()) {
        return absl::InternalError("a free is waiting for nothing");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidatePool(const PoolView& pool) {
  SpinLockHolder hold(pool.state.lock());
  BackedHeap::Totals totals;
  BFC_RETURN_IF_ERROR(pool.state.memory().Validate(totals));
  BFC_RETURN_IF_ERROR(ValidateHoles(pool));
  const Stats stats = pool.state.accounting().stats();
  if (totals.live_bytes != stats.bytes_in_use || totals.live_blocks != stats.chunks_in_use) {
    return absl::InternalError("the statistics disagree with the heap");
  }
  if (totals.backed_bytes != stats.pool_bytes) return absl::InternalError("the pool's size disagrees with its regions");
  return stats.pool_bytes <= pool.config.limit ? absl::OkStatus() : absl::InternalError("the pool is over its limit");
}

}  // namespace bfc
