#include "allocator/growth/page_search.h"

#include <algorithm>
#include <array>
#include <span>

#include "allocator/base/align.h"

namespace bfc {
namespace {

// The spec's own zone comes first.
std::array<Zone, kZones> ZonesFor(const Heap& heap, BlockSpec spec) {
  if (heap.ZoneFor(spec.size) == kSmallZone) return {kSmallZone, kLargeZone};
  return {kLargeZone, kSmallZone};
}

// The ranges of `sorted` that overlap `range`.
std::span<const AddressRange> Overlapping(const std::vector<AddressRange>& sorted, AddressRange range) {
  const auto first =
      std::ranges::partition_point(sorted, [&](AddressRange other) { return other.end() <= range.address; });
  return {first, std::ranges::partition_point(first, sorted.end(),
                                              [&](AddressRange other) { return other.address < range.end(); })};
}

uint64_t Overlap(AddressRange a, AddressRange b) {
  return Excess(std::min(a.end(), b.end()), std::max(a.address, b.address));
}

}  // namespace

Place BackedPlace(const PoolMemory& memory, BlockSpec spec, uint64_t least_hole, bool takes_pending) {
  constexpr uint64_t kMostMixedHoles = 256;
  const Heap& heap = memory.heap;
  Place found;
  for (const Zone zone : ZonesFor(heap, spec)) {
    if (found) break;
    uint64_t mixed_holes = 0;
    ScanUpFrom(heap, heap.bins(kCommonList, zone), least_hole, memory.yield(), [&](ChunkRef ref) {
      const auto search = [&](MergedFrees::Part part) {
        if (part.timestamp != 0 || part.size < spec.size) return true;
        memory.pages.ForEachRun({part.address, part.size}, true, [&](AddressRange run) {
          const uint64_t address = AlignUp(run.address, spec.alignment);
          if (!found && address + spec.size <= run.end()) found = {ref, address, spec.size};
        });
        return !found;
      };
      const Chunk& hole = heap.chunks()[ref];
      if (takes_pending || !heap.merged().IsMixed(hole)) return search({hole.address, hole.size});
      heap.merged().ForEachPart(heap.chunks(), hole, search);
      return !found && ++mixed_holes < kMostMixedHoles;
    });
  }
  return found;
}

Place CheapestPlace(const PoolMemory& memory, BlockSpec spec, const std::vector<AddressRange>& pinned) {
  const Heap& heap = memory.heap;
  Place best;
  Chunk best_hole = {};
  uint64_t best_cost = UINT64_MAX;
  const auto consider = [&](ChunkRef ref) {
    // The pages at a hole's two ends hold live bytes already, and pinned ones stay too, so using them is free.
    const Chunk& hole = heap.chunks()[ref];
    const AddressRange inner = memory.pages.Within({hole.address, hole.size});
    const auto try_both_ends = [&](AddressRange range) {
      for (const uint64_t address :
           {AlignUp(range.address, spec.alignment), AlignDown(range.end() - spec.size, spec.alignment)}) {
        if (address < hole.address || address > hole.end() - spec.size) continue;
        const AddressRange pages = memory.pages.Around({address, spec.size});
        const AddressRange added = {std::max(pages.address, inner.address), Overlap(pages, inner)};
        uint64_t cost = added.bytes;
        for (const AddressRange& pin : Overlapping(pinned, added)) cost -= Overlap(pin, added);
        if (cost >= best_cost) continue;
        best = {ref, address, spec.size};
        best_hole = hole;
        best_cost = cost;
      }
    };
    try_both_ends({hole.address, hole.size});
    std::ranges::for_each(Overlapping(pinned, inner), try_both_ends);
    return best_cost != 0;
  };
  const auto search = [&](YieldLock yield) {
    best = {};
    best_cost = UINT64_MAX;
    for (const Zone zone : ZonesFor(heap, spec)) {
      const Bins& bins = heap.bins(kCommonList, zone);
      const ChunkRef any = bins.Last(heap.chunks());
      if (any == kNoChunk || best_cost == 0) continue;
      // A hole of less than a page shares its pages with its neighbours, so it is backed.
      const uint64_t page = memory.pages.PageBytesAt(heap.chunks()[any].address);
      ScanUpFrom(heap, bins, std::max(spec.size, page), yield, consider);
    }
  };

  search(memory.yield());
  const Chunk& now = heap.chunks()[best.first];
  // Another thread has used the hole during a yield. Searching with none is sure to end.
  if (best && (now.tag != kCommonList || now.address != best_hole.address || now.size != best_hole.size)) search([] {});
  return best;
}

}  // namespace bfc
