#include "allocator/core/placement.h"

#include <algorithm>

#include "allocator/base/align.h"

namespace bfc {
namespace {

// Free addresses that begin in, or after, the hole `first`.
struct Room {
  ChunkRef first;
  uint64_t start;
  uint64_t end;

  uint64_t bytes() const { return Excess(end, start); }
};

// The part of the holes from `first` to `end` that is on the spec's side of the gap.
Room OwnRoom(const Heap& heap, ChunkRef first, uint64_t end, BlockSpec spec) {
  const uint64_t start = heap.chunks()[first].address;
  const Ends* const ends = heap.ends();
  if (ends == nullptr) return {first, start, end};
  return spec.upper ? Room{first, std::max(start, ends->gap_end), end}
                    : Room{first, start, std::min(end, ends->gap_start)};
}

// The lowest place in the room or, for the upper end, the highest.
Place ExactPlace(Room room, BlockSpec spec) {
  if (room.bytes() < spec.size) return {};
  const uint64_t address =
      spec.upper ? AlignDown(room.end - spec.size, spec.alignment) : AlignUp(room.start, spec.alignment);
  if (address < room.start || address + spec.size > room.end) return {};
  return {room.first, address, spec.size, spec.upper};
}

// The same, with the rest of the room if the split rule says so.
Place PlaceIn(const Heap& heap, Room room, BlockSpec spec) {
  Place place = ExactPlace(room, spec);
  if (!place) return place;
  if (!spec.upper) {
    place.size = heap.BlockSize(room.end - place.address, spec.size);
  } else if (room.start % spec.alignment == 0) {
    const uint64_t top = place.address + place.size;
    place.size = heap.BlockSize(top - room.start, spec.size);
    place.address = top - place.size;
  }
  return place;
}

Place PlaceInHole(const Heap& heap, ChunkRef ref, BlockSpec spec) {
  return PlaceIn(heap, OwnRoom(heap, ref, heap.chunks()[ref].end(), spec), spec);
}

const Bins& OwnBins(const Heap& heap, FreeListId list, Zone zone, bool upper) {
  return upper && list == kCommonList ? heap.ends()->upper : heap.bins(list, zone);
}

// Whether a chunk is a hole that a request may use.
class IsUsable {
 public:
  IsUsable(const Heap& heap, const UsableLists& usable) : heap_(heap), usable_lists_(usable) {}

  bool operator()(ChunkRef ref) const {
    const Chunk& chunk = heap_.chunks()[ref];
    if (chunk.tag != kCommonList) return chunk.is_hole() && usable_lists_.includes(chunk.tag);
    return !heap_.merged().IsMixed(chunk) || usable_lists_.includes(heap_.merged().list());
  }

 private:
  const Heap& heap_;
  const UsableLists& usable_lists_;
};

// Measures runs of usable holes, and keeps the tightest that the spec fits in.
class RunSearch {
 public:
  RunSearch(const Heap& heap, const UsableLists& usable, BlockSpec spec)
      : heap_(heap), chunks_(heap.chunks()), is_usable_(heap, usable), spec_(spec) {}

  Place best() const { return best_; }

  // The run around a hole, as far as `most_steps` holes usable. Returns the steps taken.
  uint64_t Around(ChunkRef ref, uint64_t most_steps) {
    ChunkRef first = ref;
    ChunkRef last = ref;
    uint64_t steps = 1;
    for (; steps < most_steps / 2 && is_usable_(chunks_[first].prev); ++steps) first = chunks_[first].prev;
    for (; steps < most_steps && is_usable_(chunks_[last].next); ++steps) last = chunks_[last].next;
    Consider(first, last);
    return steps;
  }

  // The whole run, if this hole of a list is the first such in it, so that each run is walked once.
  void StartingAt(ChunkRef ref) {
    const ChunkRef prev = chunks_[ref].prev;
    const ChunkRef first = chunks_[prev].tag == kCommonList && is_usable_(prev) ? prev : ref;
    if (is_usable_(chunks_[first].prev)) return;
    ChunkRef last = ref;
    while (is_usable_(chunks_[last].next)) last = chunks_[last].next;
    Consider(first, last);
  }

 private:
  void Consider(ChunkRef first, ChunkRef last) {
    const Room room = OwnRoom(heap_, first, chunks_[last].end(), spec_);
    const Place place = PlaceIn(heap_, room, spec_);
    const bool wins_tie = room.bytes() == best_room_ && (place.address < best_.address) != spec_.upper;
    if (!place || (room.bytes() >= best_room_ && !wins_tie)) return;
    best_ = place;
    best_room_ = room.bytes();
  }

  const Heap& heap_;
  const Chunks chunks_;
  const IsUsable is_usable_;
  const BlockSpec spec_;
  Place best_;
  uint64_t best_room_ = UINT64_MAX;
};

}  // namespace

Place BestHole(const Heap& heap, FreeListId list, Zone zone, BlockSpec spec) {
  const Chunks chunks = heap.chunks();
  const Bins& bins = OwnBins(heap, list, zone, spec.upper);
  ChunkRef ref = bins.BestFit(chunks, spec.size);
  if (spec.alignment == kUnit && heap.ends() == nullptr) {
    return {ref, chunks[ref].address, heap.BlockSize(chunks[ref].size, spec.size)};
  }
  for (uint64_t misaligned_holes = 0; ref != kNoChunk && misaligned_holes < kMostMisalignedHoles;
       ++misaligned_holes, ref = bins.Next(chunks, ref)) {
    if (const Place place = PlaceInHole(heap, ref, spec)) return place;
  }
  if (ref != kNoChunk) ref = bins.BestFit(chunks, std::min(kMaxBytes, spec.size + spec.alignment - kUnit));
  return ref == kNoChunk ? Place() : PlaceInHole(heap, ref, spec);
}

Place AnyHole(const Heap& heap, FreeListId list, Zone zone, BlockSpec spec, YieldLock yield) {
  Place place;
  ScanUpFrom(heap, OwnBins(heap, list, zone, spec.upper), spec.size, yield, [&](ChunkRef ref) {
    place = PlaceInHole(heap, ref, spec);
    return !place;
  });
  return place;
}

Place BestUnmixedHole(Heap& heap, Zone zone, BlockSpec spec) {
  constexpr int kMostSeparations = 16;
  const Bins& bins = OwnBins(heap, kCommonList, zone, spec.upper);
  for (int separations = 0; separations < 2 * kMostSeparations; ++separations) {
    const ChunkRef largest = separations < kMostSeparations ? kNoChunk : bins.Last(heap.chunks());
    const Place place =
        largest != kNoChunk ? PlaceInHole(heap, largest, spec) : BestHole(heap, kCommonList, zone, spec);
    if (!place || !heap.merged().IsMixed(heap.chunks()[place.first])) return place;
    if (!heap.Separate(place.first)) break;
  }
  return {};
}

Place BestRun(const Heap& heap, const UsableLists& usable, Zone zone, BlockSpec spec, Place common, bool thorough) {
  constexpr uint64_t kStepsPerRun = 64;
  constexpr uint64_t kSteps = 256;
  if (usable.lists.empty()) return common;
  const Chunks chunks = heap.chunks();
  RunSearch search(heap, usable, spec);
  if (common) search.Around(common.first, kStepsPerRun);
  for (const FreeListId list : usable.lists) {
    if (const Place own = BestHole(heap, list, zone, spec)) search.Around(own.first, kStepsPerRun);
    const Bins& bins = heap.bins(list, zone);
    uint64_t steps = 0;
    for (ChunkRef ref = bins.Last(chunks); ref != kNoChunk && steps * usable.lists.size() < kSteps;
         ref = bins.Previous(chunks, ref)) {
      steps += search.Around(ref, kStepsPerRun);
    }
  }
  for (const FreeListId list : usable.lists) {
    const Bins& bins = heap.bins(list, zone);
    for (ChunkRef ref = bins.First(chunks); thorough && !search.best() && ref != kNoChunk;
         ref = bins.Next(chunks, ref)) {
      search.StartingAt(ref);
    }
  }
  return search.best();
}

Place FromGap(const Heap& heap, const UsableLists& usable, BlockSpec spec) {
  const Chunks chunks = heap.chunks();
  const ChunkRef gap = heap.ends()->gap.First(chunks);
  const IsUsable is_usable(heap, usable);
  if (gap == kNoChunk || !is_usable(gap)) return {};
  const ChunkRef Chunk::* const outwards = spec.upper ? &Chunk::next : &Chunk::prev;
  ChunkRef far = gap;
  while (is_usable(chunks[far].*outwards)) far = chunks[far].*outwards;
  const ChunkRef first = spec.upper ? gap : far;
  // Never more than was asked, or the block's size would depend on the other end.
  return ExactPlace({first, chunks[first].address, chunks[spec.upper ? far : gap].end()}, spec);
}

uint64_t LargestHoleOfEnd(const Heap& heap, bool upper) {
  const ChunkRef last = OwnBins(heap, kCommonList, kLargeZone, upper).Last(heap.chunks());
  return std::max(last != kNoChunk ? heap.chunks()[last].size : 0, heap.ends()->gap_end - heap.ends()->gap_start);
}

}  // namespace bfc
