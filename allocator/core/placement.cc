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

// The part of the holes from `first` to `end` that is on the shape's side of the gap.
Room OwnRoom(const Heap& heap, ChunkRef first, uint64_t end, Shape shape) {
  const uint64_t start = heap.chunks()[first].address;
  const Ends* const ends = heap.ends();
  if (ends == nullptr) return {first, start, end};
  return shape.upper ? Room{first, std::max(start, ends->gap_end), end}
                     : Room{first, start, std::min(end, ends->gap_start)};
}

// The lowest place in the room or, for the upper end, the highest.
Place ExactPlace(Room room, Shape shape) {
  if (room.bytes() < shape.size) return {};
  const uint64_t address =
      shape.upper ? AlignDown(room.end - shape.size, shape.alignment) : AlignUp(room.start, shape.alignment);
  if (address < room.start || address + shape.size > room.end) return {};
  return {room.first, address, shape.size, shape.upper};
}

// The same, with the rest of the room if the split rule says so.
Place PlaceIn(const Heap& heap, Room room, Shape shape) {
  Place place = ExactPlace(room, shape);
  if (!place) return place;
  if (!shape.upper) {
    place.size = heap.BlockSize(room.end - place.address, shape.size);
  } else if (room.start % shape.alignment == 0) {
    const uint64_t top = place.address + place.size;
    place.size = heap.BlockSize(top - room.start, shape.size);
    place.address = top - place.size;
  }
  return place;
}

Place PlaceInHole(const Heap& heap, ChunkRef ref, Shape shape) {
  return PlaceIn(heap, OwnRoom(heap, ref, heap.chunks()[ref].end(), shape), shape);
}

const Bins& OwnBins(const Heap& heap, Lane lane, Zone zone, bool upper) {
  return upper && lane == kCommonLane ? heap.ends()->upper : heap.bins(lane, zone);
}

// Whether a chunk is a hole that a request may use.
class Usable {
 public:
  Usable(const Heap& heap, const Reach& reach) : heap_(heap), reach_(reach) {}

  bool operator()(ChunkRef ref) const {
    const Chunk& chunk = heap_.chunks()[ref];
    if (chunk.tag != kCommonLane) return chunk.is_hole() && reach_.includes(chunk.tag);
    return !heap_.home().IsMixed(chunk) || reach_.includes(heap_.home().lane());
  }

 private:
  const Heap& heap_;
  const Reach& reach_;
};

// Measures runs of usable holes, and keeps the tightest that the shape fits in.
class RunSearch {
 public:
  RunSearch(const Heap& heap, const Reach& reach, Shape shape)
      : heap_(heap), chunks_(heap.chunks()), usable_(heap, reach), shape_(shape) {}

  Place best() const { return best_; }

  // The run around a hole, as far as `most_steps` holes reach. Returns the steps taken.
  uint64_t Around(ChunkRef ref, uint64_t most_steps) {
    ChunkRef first = ref;
    ChunkRef last = ref;
    uint64_t steps = 1;
    for (; steps < most_steps / 2 && usable_(chunks_[first].prev); ++steps) first = chunks_[first].prev;
    for (; steps < most_steps && usable_(chunks_[last].next); ++steps) last = chunks_[last].next;
    Consider(first, last);
    return steps;
  }

  // The whole run, if this hole of a lane is the first such in it, so that each run is walked once.
  void StartingAt(ChunkRef ref) {
    const ChunkRef prev = chunks_[ref].prev;
    const ChunkRef first = chunks_[prev].tag == kCommonLane && usable_(prev) ? prev : ref;
    if (usable_(chunks_[first].prev)) return;
    ChunkRef last = ref;
    while (usable_(chunks_[last].next)) last = chunks_[last].next;
    Consider(first, last);
  }

 private:
  void Consider(ChunkRef first, ChunkRef last) {
    const Room room = OwnRoom(heap_, first, chunks_[last].end(), shape_);
    const Place place = PlaceIn(heap_, room, shape_);
    const bool wins_tie = room.bytes() == best_room_ && (place.address < best_.address) != shape_.upper;
    if (!place || (room.bytes() >= best_room_ && !wins_tie)) return;
    best_ = place;
    best_room_ = room.bytes();
  }

  const Heap& heap_;
  const Chunks chunks_;
  const Usable usable_;
  const Shape shape_;
  Place best_;
  uint64_t best_room_ = UINT64_MAX;
};

}  // namespace

Place BestHole(const Heap& heap, Lane lane, Zone zone, Shape shape) {
  const Chunks chunks = heap.chunks();
  const Bins& bins = OwnBins(heap, lane, zone, shape.upper);
  ChunkRef ref = bins.BestFit(chunks, shape.size);
  if (shape.alignment == kUnit && heap.ends() == nullptr) {
    return {ref, chunks[ref].address, heap.BlockSize(chunks[ref].size, shape.size)};
  }
  for (uint64_t misfits = 0; ref != kNoChunk && misfits < kMostMisfits; ++misfits, ref = bins.Next(chunks, ref)) {
    if (const Place place = PlaceInHole(heap, ref, shape)) return place;
  }
  if (ref != kNoChunk) ref = bins.BestFit(chunks, std::min(kMaxBytes, shape.size + shape.alignment - kUnit));
  return ref == kNoChunk ? Place() : PlaceInHole(heap, ref, shape);
}

Place AnyHole(const Heap& heap, Lane lane, Zone zone, Shape shape, Pause pause) {
  Place place;
  ScanUpFrom(heap, OwnBins(heap, lane, zone, shape.upper), shape.size, pause, [&](ChunkRef ref) {
    place = PlaceInHole(heap, ref, shape);
    return !place;
  });
  return place;
}

Place BestUnmixedHole(Heap& heap, Zone zone, Shape shape) {
  constexpr int kMostSeparations = 16;
  const Bins& bins = OwnBins(heap, kCommonLane, zone, shape.upper);
  for (int separations = 0; separations < 2 * kMostSeparations; ++separations) {
    const ChunkRef largest = separations < kMostSeparations ? kNoChunk : bins.Last(heap.chunks());
    const Place place =
        largest != kNoChunk ? PlaceInHole(heap, largest, shape) : BestHole(heap, kCommonLane, zone, shape);
    if (!place || !heap.home().IsMixed(heap.chunks()[place.first])) return place;
    if (!heap.Separate(place.first)) break;
  }
  return {};
}

Place BestRun(const Heap& heap, const Reach& reach, Zone zone, Shape shape, Place common, bool thorough) {
  constexpr uint64_t kStepsPerRun = 64;
  constexpr uint64_t kSteps = 256;
  if (reach.lanes.empty()) return common;
  const Chunks chunks = heap.chunks();
  RunSearch search(heap, reach, shape);
  if (common) search.Around(common.first, kStepsPerRun);
  for (const Lane lane : reach.lanes) {
    if (const Place own = BestHole(heap, lane, zone, shape)) search.Around(own.first, kStepsPerRun);
    const Bins& bins = heap.bins(lane, zone);
    uint64_t steps = 0;
    for (ChunkRef ref = bins.Last(chunks); ref != kNoChunk && steps * reach.lanes.size() < kSteps;
         ref = bins.Previous(chunks, ref)) {
      steps += search.Around(ref, kStepsPerRun);
    }
  }
  for (const Lane lane : reach.lanes) {
    const Bins& bins = heap.bins(lane, zone);
    for (ChunkRef ref = bins.First(chunks); thorough && !search.best() && ref != kNoChunk;
         ref = bins.Next(chunks, ref)) {
      search.StartingAt(ref);
    }
  }
  return search.best();
}

Place FromGap(const Heap& heap, const Reach& reach, Shape shape) {
  const Chunks chunks = heap.chunks();
  const ChunkRef gap = heap.ends()->gap.First(chunks);
  const Usable usable(heap, reach);
  if (gap == kNoChunk || !usable(gap)) return {};
  const ChunkRef Chunk::* const outwards = shape.upper ? &Chunk::next : &Chunk::prev;
  ChunkRef far = gap;
  while (usable(chunks[far].*outwards)) far = chunks[far].*outwards;
  const ChunkRef first = shape.upper ? gap : far;
  // Never more than was asked, or the block's size would depend on the other end.
  return ExactPlace({first, chunks[first].address, chunks[shape.upper ? far : gap].end()}, shape);
}

uint64_t LargestHoleOfEnd(const Heap& heap, bool upper) {
  const ChunkRef last = OwnBins(heap, kCommonLane, kMainZone, upper).Last(heap.chunks());
  return std::max(last != kNoChunk ? heap.chunks()[last].size : 0, heap.ends()->gap_end - heap.ends()->gap_start);
}

}  // namespace bfc
