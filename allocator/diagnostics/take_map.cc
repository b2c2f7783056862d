#include "allocator/diagnostics/take_map.h"

#include <cstring>
#include <new>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "allocator/base/mapped_buffer.h"
#include "allocator/diagnostics/statistics.h"
#include "allocator/history/call_stacks.h"
#include "allocator/history/label_sweeper.h"

namespace bfc {
namespace {

// The heap as it was at one moment.
struct HeapCopy {
  MappedBuffer records;
  uint64_t record_count = 0;
  std::vector<ChunkRef> regions;
  PageBitmap pages{0};
  MergedFrees merged;
  std::vector<ChunkState> list_states;  // What a hole of each free list is called in a map.
};

void CopyHeap(const PoolView& pool, HeapCopy& copy, MapHeader& header) {
  // Page faults would cost several times as much as the copy, so they are taken before the lock is. The size is known
  // only under the lock, so the first round just learns it, and a later one starts again if the heap has outgrown it.
  for (uint64_t bytes = 0;;) {
    if (!copy.records.Reserve(bytes)) throw std::bad_alloc();
    copy.records.Prefault(bytes);
    SpinLockHolder hold(pool.state.lock());
    const Heap& heap = pool.state.heap();
    const uint64_t needed = heap.record_bytes();
    if (needed > bytes) {
      bytes = needed + needed / 16;
      continue;
    }
    std::memcpy(copy.records.data(), heap.records(), needed);
    copy.record_count = needed / sizeof(Chunk);
    copy.regions = heap.regions();
    copy.pages = pool.state.pages();
    copy.merged = heap.merged();
    copy.list_states = {ChunkState::kFree};
    for (FreeListId list = 1; list <= pool.streams.last_list(); ++list) {
      copy.list_states.push_back(pool.streams.WaitsForGraph(list) ? ChunkState::kGraphHeld : ChunkState::kPending);
    }
    return CopyCounters(pool.state, header);
  }
}

class MapBuilder {
 public:
  MapBuilder(const HeapCopy& copy, MemoryMap& map) : copy_(copy), chunks_(copy.records.data()), map_(map) {}

  // In a map, a region is a run of memory, so one paged reservation gives a region for each run of backed pages.
  void AddRegion(ChunkRef sentinel) {
    copy_.pages.ForEachRun({chunks_[sentinel].address, chunks_[sentinel].size}, /*backed=*/true,
                           [this](AddressRange run) { map_.regions.push_back(run); });
    for (ChunkRef ref = chunks_[sentinel].next; ref != sentinel; ref = chunks_[ref].next) {
      chunks_[ref].is_live() ? AddBlock(chunks_[ref]) : AddHole(chunks_[ref]);
    }
  }

 private:
  void AddBlock(const Chunk& block) {
    const auto [entry, is_new] = owner_by_label_.try_emplace(block.label);
    if (is_new) entry->second = OwnerNamed(namer_.Name(block.label));
    map_.chunks.push_back({.address = block.address,
                           .size = block.size,
                           .requested_size = block.requested_size(),
                           .action_count = block.action,
                           .step = block.step,
                           .owner = entry->second,
                           .state = ChunkState::kLive});
  }

  // Labels that differ only in their stacks are one owner.
  uint32_t OwnerNamed(std::string_view name) {
    const auto [entry, is_new] = owner_by_name_.try_emplace(name, map_.owners.size());
    if (is_new) map_.owners.emplace_back(name);
    return entry->second;
  }

  void AddHole(const Chunk& hole) {
    if (hole.list() != kCommonList) {
      return AddPart({hole.address, hole.size, hole.action}, copy_.list_states[hole.list()]);
    }
    copy_.merged.ForEachPart(chunks_, hole, [this](MergedFrees::Part part) {
      AddPart(part, part.timestamp == 0 ? ChunkState::kFree : ChunkState::kPending);
      return true;
    });
  }

  // Address space with no memory behind it is left out of the map.
  void AddPart(MergedFrees::Part part, ChunkState state) {
    copy_.pages.ForEachRun({part.address, part.size}, /*backed=*/true, [&](AddressRange run) {
      map_.chunks.push_back(
          {.address = run.address, .size = run.bytes, .action_count = part.timestamp, .state = state});
    });
  }

  const HeapCopy& copy_;
  const Chunks chunks_;
  MemoryMap& map_;
  OwnerNamer namer_;
  // Both give an index into the map's owners.
  std::unordered_map<uint32_t, uint32_t> owner_by_label_;
  std::unordered_map<std::string_view, uint32_t> owner_by_name_ = {{"", 0}};
};

}  // namespace

MemoryMap TakeMap(const PoolView& pool) {
  // A block may be freed after the copy, and its label must keep its name until the map has been built.
  const LabelReadGuard reader;
  MemoryMap map;
  HeapCopy copy;
  CopyHeap(pool, copy, map);
  map.history = pool.state.accounting().ReadHistory(map.action_count);
  DescribePool(pool, map);
  map.chunks.reserve(copy.record_count);
  MapBuilder builder(copy, map);
  for (const ChunkRef sentinel : copy.regions) builder.AddRegion(sentinel);
  return map;
}

}  // namespace bfc
