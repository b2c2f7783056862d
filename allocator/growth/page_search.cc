#include "allocator/growth/page_search.h"

#include <algorithm>
#include <array>

#include "allocator/base/align.h"

namespace bfc {
namespace {

// The block's own zone comes first.
std::array<Zone, kZones> ZonesFor(const Heap& heap, BlockSpec spec) {
  if (heap.ZoneFor(spec.size) == kSmallZone) return {kSmallZone, kLargeZone};
  return {kLargeZone, kSmallZone};
}

uint64_t OverlapBytes(AddressRange a, AddressRange b) {
  return SaturatingSub(std::min(a.end(), b.end()), std::max(a.address, b.address));
}

}  // namespace

Place BackedPlace(const PoolState& state, BlockSpec spec, uint64_t least_hole, bool takes_pending) {
  constexpr uint64_t kMostMixedHoles = 256;
  const Heap& heap = state.heap();
  const PageBitmap& bitmap = state.pages();
  Place found;
  for (const Zone zone : ZonesFor(heap, spec)) {
    if (found) break;
    uint64_t mixed_holes = 0;
    ScanUpFrom(heap, heap.bins(kCommonList, zone), least_hole, state.yield(), [&](ChunkRef ref) {
      const auto search = [&](MergedFrees::Part part) {
        if (part.timestamp != 0 || part.size < spec.size) return true;
        bitmap.ForEachRun({part.address, part.size}, /*backed=*/true, [&](AddressRange run) {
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

Place CheapestPlace(const PoolState& state, BlockSpec spec, PinSet& pins) {
  const Heap& heap = state.heap();
  const PageBitmap& bitmap = state.pages();
  Place best;
  Chunk best_hole = {};
  uint64_t best_cost = UINT64_MAX;
  const auto consider = [&](ChunkRef ref) {
    // The cost of a place is the releasable pages that it covers. The pages at a hole's two ends cost nothing, since
    // they hold live bytes already, and neither do pinned ones. So the best place lies against an end or a pin.
    const Chunk& hole = heap.chunks()[ref];
    const AddressRange inner = bitmap.Within({hole.address, hole.size});
    const auto try_both_ends = [&](AddressRange range) {
      for (const uint64_t address :
           {AlignUp(range.address, spec.alignment), AlignDown(range.end() - spec.size, spec.alignment)}) {
        if (address < hole.address || address > hole.end() - spec.size) continue;
        const AddressRange pages = bitmap.Around({address, spec.size});
        const AddressRange added = {std::max(pages.address, inner.address), OverlapBytes(pages, inner)};
        uint64_t cost = added.bytes;
        for (const AddressRange& pin : pins.Overlapping(added)) cost -= OverlapBytes(pin, added);
        if (cost >= best_cost) continue;
        best = {ref, address, spec.size};
        best_hole = hole;
        best_cost = cost;
      }
    };
    try_both_ends({hole.address, hole.size});
    std::ranges::for_each(pins.Overlapping(inner), try_both_ends);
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
      const uint64_t page = bitmap.PageBytesAt(heap.chunks()[any].address);
      ScanUpFrom(heap, bins, std::max(spec.size, page), yield, consider);
    }
  };

  search(state.yield());
  const Chunk& now = heap.chunks()[best.first];
  // If another thread has used the hole while the lock was yielded, search again without yielding, which is sure to
  // end.
  if (best && (!now.is_common_hole() || now.address != best_hole.address || now.size != best_hole.size)) search([] {});
  return best;
}

}  // namespace bfc
