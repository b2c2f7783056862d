#include "allocator/core/merged_frees.h"

#include <algorithm>
#include <utility>

#include "absl/base/macros.h"

namespace bfc {
namespace {

ChunkRef NextInRing(Chunks chunks, ChunkRef subrange) { return chunks[subrange].hole.right; }
ChunkRef& NextInRing(MutableChunks chunks, ChunkRef subrange) { return chunks[subrange].hole.right; }

// A hole has room for only one ref. Keeping the last of a ring reaches both of its ends in one step.
ChunkRef FirstSubrange(Chunks chunks, const Chunk& hole) {
  ABSL_ASSERT(hole.last_subrange != kNoChunk);
  return NextInRing(chunks, hole.last_subrange);
}

void PushBack(MutableChunks chunks, Chunk& hole, ChunkRef subrange) {
  if (hole.last_subrange == kNoChunk) {
    NextInRing(chunks, subrange) = subrange;
    hole.subranges_from = chunks[subrange].address;
  } else {
    NextInRing(chunks, subrange) = std::exchange(NextInRing(chunks, hole.last_subrange), subrange);
  }
  hole.last_subrange = subrange;
}

ChunkRef PopFront(MutableChunks chunks, Chunk& hole) {
  const ChunkRef first = FirstSubrange(chunks, hole);
  if (first == hole.last_subrange) {
    MergedFrees::ClearSubranges(hole);
  } else {
    NextInRing(chunks, hole.last_subrange) = NextInRing(chunks, first);
    hole.subranges_from = chunks[NextInRing(chunks, first)].address;
  }
  return first;
}

}  // namespace

void MergedFrees::SetMainList(RecordTable& records, FreeListId list, uint64_t now) {
  ABSL_ASSERT(now >= latest_);
  if (newest_subrange_ != kNoChunk) records.DropChain(records.chunks(), newest_subrange_, oldest_subrange_);
  newest_subrange_ = oldest_subrange_ = kNoChunk;
  ++timestamp_bias_;
  retired_up_to_ = list == kCommonList ? UINT64_MAX : now + timestamp_bias_;
  bytes_ = 0;
  latest_ = 0;
  list_ = list;
}

ChunkRef MergedFrees::NewSubrange(RecordTable& records, Part part) {
  const MutableChunks chunks = records.chunks();
  const ChunkRef ref = records.New(chunks);
  chunks[ref] = {.address = part.address, .size = part.size, .next = newest_subrange_, .tag = kUnusedTag};
  chunks[ref].action = part.timestamp;
  (newest_subrange_ == kNoChunk ? oldest_subrange_ : chunks[newest_subrange_].prev) = ref;
  return newest_subrange_ = ref;
}

void MergedFrees::DropSubrange(RecordTable& records, ChunkRef ref) {
  const MutableChunks chunks = records.chunks();
  const Chunk& subrange = chunks[ref];
  (subrange.prev == kNoChunk ? newest_subrange_ : chunks[subrange.prev].next) = subrange.next;
  (subrange.next == kNoChunk ? oldest_subrange_ : chunks[subrange.next].prev) = subrange.prev;
  records.Drop(chunks, ref);
}

void MergedFrees::ForEachPart(Chunks chunks, const Chunk& hole, absl::FunctionRef<bool(Part)> visit) const {
  if (!IsMixed(hole)) {
    visit({hole.address, hole.size, 0});
    return;
  }
  const uint64_t timestamp = hole.action - timestamp_bias_;
  uint64_t cursor = hole.address;
  for (ChunkRef ref = hole.last_subrange; ref != kNoChunk;) {
    ref = NextInRing(chunks, ref);
    const Chunk& subrange = chunks[ref];
    if (cursor < subrange.address && !visit({cursor, subrange.address - cursor, timestamp})) return;
    if (!visit({subrange.address, subrange.size, subrange.action})) return;
    cursor = subrange.end();
    if (ref == hole.last_subrange) break;
  }
  if (cursor < hole.end()) visit({cursor, hole.end() - cursor, timestamp});
}

bool MergedFrees::HasPending(Chunks chunks, const Chunk& hole) const {
  bool found = false;
  ForEachPart(chunks, hole, [&found](Part part) {
    found = part.timestamp != 0;
    return !found;
  });
  return found;
}

void MergedFrees::MixAsSubrange(RecordTable& records, Chunk& hole, uint64_t timestamp) {
  ABSL_ASSERT(list_ != kCommonList);
  // The least value that counts as mixed, so that in a join the other hole's timestamp prevails.
  hole.action = retired_up_to_ + 1;
  ClearSubranges(hole);
  PushBack(records.chunks(), hole, NewSubrange(records, {hole.address, hole.size, timestamp}));
  if (timestamp != 0) bytes_ += hole.size;
  latest_ = std::max(latest_, timestamp);
}

void MergedFrees::Join(RecordTable& records, Chunk& hole, Chunk& neighbour) {
  ABSL_ASSERT(hole.end() == neighbour.address || neighbour.end() == hole.address);
  if (!IsMixed(hole) && !IsMixed(neighbour)) return;
  if (!IsMixed(hole)) MixAsSubrange(records, hole, 0);
  if (!IsMixed(neighbour)) MixAsSubrange(records, neighbour, 0);

  const MutableChunks chunks = records.chunks();
  Chunk& low = hole.address < neighbour.address ? hole : neighbour;
  Chunk& high = hole.address < neighbour.address ? neighbour : hole;
  if (low.last_subrange != kNoChunk && high.last_subrange != kNoChunk) {
    // Two subranges that meet at the boundary, with one timestamp, become one.
    Chunk& last = chunks[low.last_subrange];
    const Chunk& first = chunks[FirstSubrange(chunks, high)];
    if (last.end() == first.address && last.action == first.action) {
      last.size += first.size;
      DropSubrange(records, PopFront(chunks, high));
    }
  }
  if (low.last_subrange != kNoChunk && high.last_subrange != kNoChunk) {
    // Swapping the links that close two rings splices them into one.
    std::swap(NextInRing(chunks, low.last_subrange), NextInRing(chunks, high.last_subrange));
  }
  hole.last_subrange = high.last_subrange != kNoChunk ? high.last_subrange : low.last_subrange;
  hole.subranges_from = std::min(low.subranges_from, high.subranges_from);
  hole.action = std::max(low.action, high.action);
}

void MergedFrees::Split(RecordTable& records, Chunk& front, Chunk& rest) {
  ABSL_ASSERT(front.end() == rest.address && front.action == rest.action);
  if (!IsMixed(rest)) return;
  const MutableChunks chunks = records.chunks();
  ClearSubranges(front);
  while (rest.subranges_from < rest.address) {
    Chunk& subrange = chunks[FirstSubrange(chunks, rest)];
    if (subrange.end() <= rest.address) {
      PushBack(chunks, front, PopFront(chunks, rest));
      continue;
    }
    const uint64_t cut = rest.address - subrange.address;
    PushBack(chunks, front, NewSubrange(records, {subrange.address, cut, subrange.action}));
    subrange.address += cut;
    subrange.size -= cut;
    rest.subranges_from = subrange.address;
  }
}

bool MergedFrees::Unmix(RecordTable& records, Chunk& hole) {
  if (!IsMixed(hole)) return false;
  const MutableChunks chunks = records.chunks();
  uint64_t pending = hole.size;
  while (hole.last_subrange != kNoChunk) {
    const ChunkRef subrange = PopFront(chunks, hole);
    if (chunks[subrange].action == 0) pending -= chunks[subrange].size;
    DropSubrange(records, subrange);
  }
  hole.action = 0;
  ABSL_ASSERT(pending <= bytes_);
  bytes_ -= pending;
  return pending != 0;
}

bool MergedFrees::Recount(Chunks chunks, const Chunk& hole, uint64_t& subranges, uint64_t& bytes) const {
  uint64_t cursor = hole.address;
  for (ChunkRef ref = hole.last_subrange; ref != kNoChunk;) {
    ref = NextInRing(chunks, ref);
    const Chunk& subrange = chunks[ref];
    if (subrange.tag != kUnusedTag || subrange.size == 0 || subrange.address < cursor || subrange.end() > hole.end())
      return false;
    cursor = subrange.end();
    ++subranges;
    if (ref == hole.last_subrange) break;
  }
  bool is_in_range = true;
  ForEachPart(chunks, hole, [&](Part part) {
    if (part.timestamp != 0) bytes += part.size;
    is_in_range = part.timestamp <= latest_;
    return is_in_range;
  });
  return is_in_range && hole.subranges_from ==
                            (hole.last_subrange == kNoChunk ? UINT64_MAX : chunks[FirstSubrange(chunks, hole)].address);
}

}  // namespace bfc
