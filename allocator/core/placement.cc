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

const Bins& OwnBins(const Heap& heap, Lane lane, bool upper) {
  return upper && lane == kCommonLane ? heap.ends()->upper : heap.bins(lane);
}

bool IsIn(const std::vector<Lane>& lanes, const Chunk& chunk) {
  return std::binary_search(lanes.begin(), lanes.end(), chunk.tag);
}

// The first hole, in the order of best fit, that is `wanted` and that the shape fits in.
template <typename Wanted>
Place FirstFit(const Heap& heap, Lane lane, Shape shape, Wanted wanted) {
  const Chunks chunks = heap.chunks();
  const Bins& bins = OwnBins(heap, lane, shape.upper);
  const auto search = [&](uint64_t least, uint64_t most_misfits) {
    for (ChunkRef ref = bins.BestFit(chunks, least); ref != kNoChunk && most_misfits != 0;
         ref = bins.Next(chunks, ref)) {
      if (!wanted(ref)) continue;
      if (const Place place = PlaceIn(heap, OwnRoom(heap, ref, chunks[ref].end(), shape), shape)) return place;
      --most_misfits;
    }
    return Place();
  };
  if (const Place place = search(shape.size, kMostMisfits)) return place;
  if (shape.alignment == kUnit) return {};
  if (const Place place = search(std::min(kMaxBytes, shape.size + shape.alignment - kUnit), 1)) return place;
  return search(shape.size, UINT64_MAX);
}

}  // namespace

Place BestHole(const Heap& heap, Lane lane, Shape shape) {
  return FirstFit(heap, lane, shape, [](ChunkRef /*ref*/) { return true; });
}

Place BestRun(const Heap& heap, const std::vector<Lane>& lanes, Shape shape) {
  const Chunks chunks = heap.chunks();
  const auto in_lanes = [&](ChunkRef ref) { return IsIn(lanes, chunks[ref]); };
  const auto is_common = [&](ChunkRef ref) { return chunks[ref].tag == kCommonLane; };

  Place best;
  uint64_t best_room = UINT64_MAX;
  const auto consider = [&](ChunkRef first, uint64_t end) {
    const Room room = OwnRoom(heap, first, end, shape);
    const Place place = PlaceIn(heap, room, shape);
    if (place &&
        (room.bytes() < best_room || (room.bytes() == best_room && (place.address < best.address) != shape.upper))) {
      best = place;
      best_room = room.bytes();
    }
  };

  // Of the common holes, only those that are no part of a longer run.
  const Place alone = FirstFit(heap, kCommonLane, shape, [&](ChunkRef ref) {
    return !in_lanes(chunks[ref].prev) && !in_lanes(chunks[ref].next);
  });
  if (alone) consider(alone.first, chunks[alone.first].end());
  for (const Lane lane : lanes) {
    const Bins& bins = heap.bins(lane);
    for (ChunkRef ref = bins.First(chunks); ref != kNoChunk; ref = bins.Next(chunks, ref)) {
      const ChunkRef first = is_common(chunks[ref].prev) ? chunks[ref].prev : ref;
      if (in_lanes(chunks[first].prev)) continue;  // An earlier hole measures this run.
      ChunkRef last = ref;
      while (is_common(chunks[last].next) || in_lanes(chunks[last].next)) last = chunks[last].next;
      consider(first, chunks[last].end());
    }
  }
  return best;
}

Place FromGap(const Heap& heap, const std::vector<Lane>& lanes, Shape shape) {
  const Chunks chunks = heap.chunks();
  const ChunkRef gap = heap.ends()->gap.First(chunks);
  if (gap == kNoChunk) return {};
  const ChunkRef Chunk::* const outwards = shape.upper ? &Chunk::next : &Chunk::prev;
  ChunkRef far = gap;
  while (chunks[chunks[far].*outwards].tag == kCommonLane || IsIn(lanes, chunks[chunks[far].*outwards])) {
    far = chunks[far].*outwards;
  }
  const ChunkRef first = shape.upper ? gap : far;
  // Never more than was asked, or the block's size would depend on the other end.
  return ExactPlace({first, chunks[first].address, chunks[shape.upper ? far : gap].end()}, shape);
}

uint64_t LargestHoleOfEnd(const Heap& heap, bool upper) {
  const ChunkRef last = OwnBins(heap, kCommonLane, upper).Last(heap.chunks());
  return std::max(last != kNoChunk ? heap.chunks()[last].size : 0, heap.ends()->gap_end - heap.ends()->gap_start);
}

}  // namespace bfc
