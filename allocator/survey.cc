#include "allocator/survey.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

#include "allocator/base/align.h"
#include "allocator/base/process.h"
#include "allocator/base/status_macros.h"
#include "allocator/history/call_stacks.h"
#include "allocator/history/label_sweeper.h"
#include "allocator/option_table.h"

namespace bfc {
namespace {

// The part of the header that needs no lock.
void DescribeSetting(const PoolState& state, const Config& config, MapHeader& header) {
  header.allocator_name = config.name;
  header.limit_bytes = config.limit;
  header.headroom_bytes = config.headroom;
  header.page_bytes = state.pages.page_bytes();
  header.backing = config.backing_name;
  header.growth = NameOf(config.growth);
  header.split = NameOf(config.split);
  header.device_ordinal = config.device;
  if (!state.forked) header.device = config.backing->Totals().value_or(std::nullopt);
  header.process = {.host = HostName(), .pid = getpid(), .rank = JobRank(), .unix_micros = UnixNanos() / 1000};
}

void CopyCounters(const PoolState& state, MapHeader& header) {
  header.action_count = state.ring.actions();
  header.num_allocs = state.allocs - state.allocs_when_cleared;
  header.peak_bytes_in_use = state.peak_bytes_in_use;
  header.page_moves = state.page_moves;
  header.small_zone = state.pages.small_zone();
  if (header.small_zone.bytes != 0) header.small_page_bytes = state.pages.PageBytesAt(header.small_zone.address);
  header.peak_pool_bytes = state.peak_pool_bytes;
  header.largest_alloc_size = state.largest_alloc_size;
}

uint64_t FreeBytes(const PoolState& state) {
  return state.pool_bytes - state.bytes_in_use - state.heap.pending_bytes();
}

// Needs the allocation lock, and lets other threads have it on the way, so it comes before any counter is read.
uint64_t LargestFreeBlock(const PoolState& state) {
  const Heap& heap = state.heap;
  uint64_t largest = 0;
  uint64_t unseen = FreeBytes(state);
  const auto measure = [&](MergedFrees::Part part) {
    if (part.timestamp != 0) return true;
    state.pages.ForEachRun({part.address, part.size}, true, [&](AddressRange run) {
      largest = std::max(largest, run.bytes);
      unseen = Excess(unseen, run.bytes);
    });
    return true;
  };
  // Often all that is free is at the zones' unused ends, and then no pending hole need be looked at.
  for (size_t set = 0; set < heap.common_sets(); ++set) {
    const ChunkRef last = heap.CommonSet(set).Last(heap.chunks());
    if (last != kNoChunk) heap.merged().ForEachPart(heap.chunks(), heap.chunks()[last], measure);
  }
  for (size_t set = 0; set < heap.common_sets(); ++set) {
    bool is_last = true;
    ScanDown(heap, heap.CommonSet(set), state.yield(), [&](ChunkRef ref) {
      if (std::min(heap.chunks()[ref].size, unseen) <= largest) return false;
      if (!std::exchange(is_last, false)) heap.merged().ForEachPart(heap.chunks(), heap.chunks()[ref], measure);
      return true;
    });
  }
  return std::min(largest, FreeBytes(state));
}

// The heap as it was at one moment.
struct HeapCopy {
  MappedBuffer records;
  std::vector<ChunkRef> regions;
  PageBitmap pages{0};
  MergedFrees home;
  std::vector<ChunkState> list_states;
  uint64_t record_count = 0;
};

void CopyHeap(const PoolState& state, HeapCopy& copy, MapHeader& header) {
  // Page faults would cost several times the copy, so they are taken before the lock.
  for (uint64_t bytes = 0;;) {
    if (!copy.records.Reserve(bytes)) throw std::bad_alloc();
    copy.records.Prefault(bytes);
    SpinLockHolder hold(state.lock);
    const uint64_t needed = state.heap.record_bytes();
    if (needed > bytes) {
      bytes = needed + needed / 16;
      continue;
    }
    std::memcpy(copy.records.data(), state.heap.records(), needed);
    copy.record_count = needed / sizeof(Chunk);
    copy.regions = state.heap.regions();
    copy.pages = state.pages;
    copy.home = state.heap.merged();
    copy.list_states = {ChunkState::kFree};
    for (FreeListId list = 1; list <= state.sources.last_list(); ++list) {
      copy.list_states.push_back(state.sources.WaitsForGraph(list) ? ChunkState::kGraphHeld : ChunkState::kPending);
    }
    return CopyCounters(state, header);
  }
}

class MapBuilder {
 public:
  MapBuilder(const HeapCopy& copy, MemoryMap& map) : copy_(copy), map_(map) {}

  void AddRegion(ChunkRef sentinel) {
    const Chunks chunks(copy_.records.data());
    copy_.pages.ForEachRun({chunks[sentinel].address, chunks[sentinel].size}, true,
                           [this](AddressRange run) { map_.regions.push_back(run); });
    for (ChunkRef ref = chunks[sentinel].next; ref != sentinel; ref = chunks[ref].next) {
      (chunks[ref].tag & kLiveTag) != 0 ? AddBlock(chunks[ref]) : AddHole(chunks[ref]);
    }
  }

 private:
  void AddBlock(const Chunk& block) {
    const auto [entry, is_new] = by_label_.try_emplace(block.label);
    if (is_new) entry->second = OwnerNamed(namer_.Name(block.label));
    map_.chunks.push_back({.address = block.address,
                           .size = block.size,
                           .requested_size = block.size - block.live.padding,
                           .action_count = block.action,
                           .step = block.step,
                           .owner = entry->second,
                           .state = ChunkState::kLive});
  }

  // Labels that differ only in their stacks are one owner.
  uint32_t OwnerNamed(std::string_view name) {
    const auto [entry, is_new] = by_name_.try_emplace(name, map_.owners.size());
    if (is_new) map_.owners.emplace_back(name);
    return entry->second;
  }

  void AddHole(const Chunk& hole) {
    if (hole.list() != kCommonList)
      return AddPart({hole.address, hole.size, hole.action}, copy_.list_states[hole.list()]);
    copy_.home.ForEachPart(Chunks(copy_.records.data()), hole, [this](MergedFrees::Part part) {
      AddPart(part, part.timestamp == 0 ? ChunkState::kFree : ChunkState::kPending);
      return true;
    });
  }

  // Address space with no memory behind it is not a chunk.
  void AddPart(MergedFrees::Part part, ChunkState state) {
    copy_.pages.ForEachRun({part.address, part.size}, true, [&](AddressRange run) {
      map_.chunks.push_back(
          {.address = run.address, .size = run.bytes, .action_count = part.timestamp, .state = state});
    });
  }

  const HeapCopy& copy_;
  MemoryMap& map_;
  OwnerNamer namer_;
  std::unordered_map<uint32_t, uint32_t> by_label_;
  std::unordered_map<std::string_view, uint32_t> by_name_ = {{"", 0}};
};

}  // namespace

MemoryMap TakeMap(const PoolState& state, const Config& config) {
  const LabelReader reader;  // A block may be freed between the copy and the look-up of its label.
  MemoryMap map;
  HeapCopy copy;
  CopyHeap(state, copy, map);
  map.history = state.ring.Read(map.action_count);
  DescribeSetting(state, config, map);
  map.chunks.reserve(copy.record_count);
  MapBuilder builder(copy, map);
  for (const ChunkRef sentinel : copy.regions) builder.AddRegion(sentinel);
  return map;
}

Usage TakeUsage(const PoolState& state, const Config& config, MapHeader& header) {
  DescribeSetting(state, config, header);
  SpinLockHolder hold(state.lock);
  Usage usage;
  usage.largest_free_bytes = LargestFreeBlock(state);
  CopyCounters(state, header);
  usage.bytes_in_use = state.bytes_in_use;
  usage.pending_bytes = state.heap.merged().bytes();
  for (FreeListId list = 1; list <= state.sources.last_list(); ++list) {
    (state.sources.WaitsForGraph(list) ? usage.graph_bytes : usage.pending_bytes) += state.heap.lists()[list].bytes;
  }
  usage.free_bytes = state.pool_bytes - usage.pool_bytes();
  usage.chunks_in_use = state.allocs - state.frees();
  return usage;
}

Stats TakeStats(const PoolState& state, const Config& config) {
  SpinLockHolder hold(state.lock);
  const uint64_t largest_free_block = LargestFreeBlock(state);
  return {
      .num_allocs = state.allocs - state.allocs_when_cleared,
      .num_frees = state.frees() - state.frees_when_cleared,
      .num_failures = state.failures,
      .num_backing_calls = state.backing_calls,
      .peak_bytes_in_use = state.peak_bytes_in_use,
      .peak_pool_bytes = state.peak_pool_bytes,
      .largest_alloc_size = state.largest_alloc_size,
      .chunks_in_use = state.allocs - state.frees(),
      .bytes_in_use = state.bytes_in_use,
      .pending_bytes = state.heap.pending_bytes(),
      .pool_bytes = state.pool_bytes,
      .largest_free_block_bytes = largest_free_block,
      .bytes_limit = config.limit,
      .bookkeeping_bytes = sizeof(state) + state.heap.bookkeeping_bytes() + state.pages.bookkeeping_bytes() +
                           state.ring.bytes() + LabelBytes(),
      .num_page_moves = state.page_moves,
  };
}

absl::Status ValidateState(const PoolState& state, const Config& config) {
  SpinLockHolder hold(state.lock);
  Heap::Totals totals;
  BFC_RETURN_IF_ERROR(state.heap.Validate(totals));
  if (totals.live_bytes != state.bytes_in_use || totals.live_chunks != state.allocs - state.frees()) {
    return absl::InternalError("the statistics disagree with the heap");
  }
  const Chunks chunks = state.heap.chunks();
  uint64_t backed = 0;
  for (const ChunkRef sentinel : state.heap.regions()) {
    backed += state.pages.CountBytes({chunks[sentinel].address, chunks[sentinel].size}, true);
    for (ChunkRef ref = chunks[sentinel].next; ref != sentinel; ref = chunks[ref].next) {
      const Chunk& chunk = chunks[ref];
      if (chunk.tag == kCommonList) {
        bool is_backed = true;
        state.heap.merged().ForEachPart(chunks, chunk, [&](MergedFrees::Part part) {
          is_backed = part.timestamp == 0 || state.pages.IsBacked({part.address, part.size});
          return is_backed;
        });
        if (!is_backed) return absl::InternalError("a pending free has lost a page");
        continue;
      }
      if ((chunk.tag & kClaimedTag) != 0 && !config.debug)
        return absl::InternalError("a hole was set aside and never put back");
      if (!state.pages.IsBacked({chunk.address, chunk.size})) return absl::InternalError("a block has lost a page");
      if (chunk.is_hole() && state.sources.SourcesOf(chunk.list()).empty()) {
        return absl::InternalError("a free is waiting for nothing");
      }
    }
  }
  if (backed != state.pool_bytes) return absl::InternalError("the pool's size disagrees with its regions");
  return backed <= config.limit ? absl::OkStatus() : absl::InternalError("the pool is over its limit");
}

}  // namespace bfc
