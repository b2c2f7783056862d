#include "allocator/growth/page_search.h"

#include <algorithm>
#include <array>

#include "allocator/base/align.h"

namespace bfc {
namespace {

// The shape's own zone comes first.
std::array<Zone, kZones> ZonesFor(const Heap& heap, Shape shape) {
  if (heap.ZoneFor(shape.size) == kSmallZone) return {kSmallZone, kMainZone};
  return {kMainZone, kSmallZone};
}

}  // namespace

Place BackedPlace(const PoolMemory& memory, Shape shape, uint64_t least_hole) {
  const Heap& heap = memory.heap;
  Place found;
  for (const Zone zone : ZonesFor(heap, shape)) {
    if (found) break;
    ScanUpFrom(heap, heap.bins(kCommonLane, zone), least_hole, memory.pause(), [&](ChunkRef ref) {
      const Chunk& hole = heap.chunks()[ref];
      memory.pages.ForEachRun({hole.address, hole.size}, true, [&](AddressRange run) {
        const uint64_t address = AlignUp(run.address, shape.alignment);
        if (!found && address + shape.size <= run.end()) found = {ref, address, shape.size};
      });
      return !found;
    });
  }
  return found;
}

Place CheapestPlace(const PoolMemory& memory, Shape shape) {
  const Heap& heap = memory.heap;
  Place best;
  Chunk best_hole = {};
  uint64_t best_cost = UINT64_MAX;
  const auto consider = [&](ChunkRef ref) {
    // The pages at a hole's two ends hold live bytes already, so using them is free.
    const Chunk& hole = heap.chunks()[ref];
    const AddressRange inner = memory.pages.Within({hole.address, hole.size});
    for (const uint64_t address :
         {AlignUp(hole.address, shape.alignment), AlignDown(hole.end() - shape.size, shape.alignment)}) {
      if (address < hole.address || address + shape.size > hole.end()) continue;
      const AddressRange pages = memory.pages.Around({address, shape.size});
      const uint64_t cost = Excess(std::min(pages.end(), inner.end()), std::max(pages.address, inner.address));
      if (cost >= best_cost) continue;
      best = {ref, address, shape.size};
      best_hole = hole;
      best_cost = cost;
    }
    return best_cost != 0;
  };
  const auto search = [&](Pause pause) {
    best = {};
    best_cost = UINT64_MAX;
    for (const Zone zone : ZonesFor(heap, shape)) {
      const Bins& bins = heap.bins(kCommonLane, zone);
      const ChunkRef any = bins.Last(heap.chunks());
      if (any == kNoChunk || best_cost == 0) continue;
      // A hole of less than a page shares its pages with its neighbours, so it is backed.
      const uint64_t page = memory.pages.PageBytesAt(heap.chunks()[any].address);
      ScanUpFrom(heap, bins, std::max(shape.size, page), pause, consider);
    }
  };

  search(memory.pause());
  const Chunk& now = heap.chunks()[best.first];
  // Another thread has used the hole during a pause. Searching with none is sure to end.
  if (best && (now.tag != kCommonLane || now.address != best_hole.address || now.size != best_hole.size)) search([] {});
  return best;
}

}  // namespace bfc
