#include "allocator/diagnostics/statistics.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "allocator/base/align.h"
#include "allocator/base/process.h"
#include "allocator/core/scan.h"
#include "allocator/history/labels.h"
#include "allocator/options/option_values.h"

namespace bfc {
namespace {

uint64_t FreeBytes(const PoolState& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
  return state.accounting().pool_bytes() - state.accounting().bytes_in_use() - state.heap().pending_bytes();
}

// The longest run that is free and backed. It yields the lock on the way, so call it before reading any counter.
uint64_t LargestFreeBlock(const PoolState& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
  const Heap& heap = state.heap();
  const PageBitmap& pages = state.pages();
  uint64_t largest = 0;
  uint64_t unseen = FreeBytes(state);  // No hole that is still to come can have a longer run than this.
  const auto measure = [&](MergedFrees::Part part) {
    if (part.timestamp != 0) return true;
    pages.ForEachRun({part.address, part.size}, /*backed=*/true, [&](AddressRange run) {
      largest = std::max(largest, run.bytes);
      unseen = SaturatingSub(unseen, run.bytes);
    });
    return true;
  };
  // Each set's largest hole comes first. That is usually a zone's unused end, and often holds all that is free, in
  // which case no other hole need be looked at.
  for (size_t set = 0; set < heap.common_bins_count(); ++set) {
    const ChunkRef last = heap.CommonBinsAt(set).Last(heap.chunks());
    if (last != kNoChunk) heap.merged().ForEachPart(heap.chunks(), heap.chunks()[last], measure);
  }
  for (size_t set = 0; set < heap.common_bins_count(); ++set) {
    bool is_measured = true;
    ScanDown(heap, heap.CommonBinsAt(set), state.yield(), [&](ChunkRef ref) {
      if (std::min(heap.chunks()[ref].size, unseen) <= largest) return false;
      if (!std::exchange(is_measured, false)) heap.merged().ForEachPart(heap.chunks(), heap.chunks()[ref], measure);
      return true;
    });
  }
  return std::min(largest, FreeBytes(state));
}

}  // namespace

void DescribePool(const PoolView& pool, MapHeader& header) {
  const Config& config = pool.config;
  header.allocator_name = config.name;
  header.limit_bytes = config.limit;
  header.headroom_bytes = config.headroom;
  header.page_bytes = pool.state.memory().page_bytes();
  header.backing = config.backing_name;
  header.growth = NameOf(config.growth);
  header.split = NameOf(config.split);
  header.device_ordinal = config.device;
  if (!pool.state.gate().lost_memory_in_fork()) header.device = pool.backing.Totals().value_or(std::nullopt);
  header.process = {.host = HostName(), .pid = getpid(), .rank = JobRank(), .unix_micros = UnixNanos() / 1000};
}

void CopyCounters(const PoolState& state, MapHeader& header) {
  const Stats stats = state.accounting().stats();
  header.action_count = state.now();
  header.num_allocs = stats.num_allocs;
  header.peak_bytes_in_use = stats.peak_bytes_in_use;
  header.peak_pool_bytes = stats.peak_pool_bytes;
  header.largest_alloc_size = stats.largest_alloc_size;
  header.page_moves = stats.num_page_moves;
  header.small_zone = state.pages().small_zone();
  if (header.small_zone.bytes != 0) header.small_page_bytes = state.pages().PageBytesAt(header.small_zone.address);
}

Usage TakeUsage(const PoolView& pool, MapHeader& header) {
  DescribePool(pool, header);
  const PoolState& state = pool.state;
  SpinLockHolder hold(state.lock());
  Usage usage;
  usage.largest_free_bytes = LargestFreeBlock(state);
  CopyCounters(state, header);
  const Stats stats = state.accounting().stats();
  usage.bytes_in_use = stats.bytes_in_use;
  usage.chunks_in_use = stats.chunks_in_use;
  usage.pending_bytes = state.heap().merged().bytes();
  for (FreeListId list = 1; list <= pool.streams.last_list(); ++list) {
    (pool.streams.WaitsForGraph(list) ? usage.graph_bytes : usage.pending_bytes) += state.heap().lists()[list].bytes;
  }
  usage.free_bytes = stats.pool_bytes - usage.pool_bytes();
  return usage;
}

Stats TakeStats(const PoolView& pool) {
  const PoolState& state = pool.state;
  SpinLockHolder hold(state.lock());
  const uint64_t largest_free_block = LargestFreeBlock(state);
  Stats stats = state.accounting().stats();
  stats.pending_bytes = state.heap().pending_bytes();
  stats.largest_free_block_bytes = largest_free_block;
  stats.bytes_limit = pool.config.limit;
  stats.bookkeeping_bytes = sizeof(state) + state.heap().bookkeeping_bytes() + state.pages().bookkeeping_bytes() +
                            state.accounting().history_bytes() + LabelBytes();
  return stats;
}

}  // namespace bfc
