// Heap's methods that move the home list's frees out of the common holes, and back in.
#include "allocator/core/heap.h"

namespace bfc {

void Heap::Settle(FreeListId home, uint64_t now) {
  merged_.Settle(records_, home, now);
  if (home == kCommonList) is_merging_ = false;
}

bool Heap::Separate(ChunkRef hole) {
  // Each round cuts off the first pending part. What lies after it keeps the hole's record.
  for (bool has_more = true; has_more;) {
    if (!ReserveRecords()) return false;
    const Chunks chunks = this->chunks();
    MergedFrees::Part part;
    merged_.ForEachPart(chunks, chunks[hole], [&part](MergedFrees::Part next) {
      part = next;
      return next.timestamp == 0;
    });
    if (part.timestamp == 0) {
      merged_.Unmix(records_, chunks[hole]);
      return true;
    }
    const bool has_front = part.address != chunks[hole].address;
    has_more = part.address + part.size != chunks[hole].end();
    // Pending bytes at the top of a two-ended heap's gap go to the upper end, so that the gap survives.
    const ChunkRef piece = Claim({hole, part.address, part.size, /*upper=*/has_front && !has_more}).first;
    if (has_front) merged_.Unmix(records_, chunks[chunks[piece].prev]);
    merged_.Unmix(records_, chunks[piece]);
    MakePendingHole(piece, merged_.list(), part.timestamp);
  }
  return true;
}

bool Heap::SeparateSome(uint64_t holes) {
  for (Cursor& cursor = separate_next_; holes != 0 && merged_.bytes() != 0; --holes) {
    const Bins& bins = CommonSet(cursor.set);
    const ChunkRef ref =
        cursor.size == 0 ? bins.First(chunks()) : bins.LowerBound(chunks(), cursor.size, cursor.address);
    const ChunkRef next = ref != kNoChunk ? bins.Next(chunks(), ref) : kNoChunk;
    cursor = next != kNoChunk ? Cursor{cursor.set, chunks()[next].size, chunks()[next].address}
                              : Cursor{(cursor.set + 1) % common_sets()};
    if (ref != kNoChunk && merged_.IsMixed(chunks()[ref]) && !Separate(ref)) return false;
  }
  return true;
}

bool Heap::RejoinSome(uint64_t holes) {
  PendingList& list = lists_[merged_.list()];
  for (Bins& bins : list.bins) {
    // The largest first, since they matter most to placement.
    for (; list.bytes != 0 && holes != 0 && ReserveRecords(); --holes) {
      const ChunkRef ref = bins.Last(chunks());
      if (ref == kNoChunk) break;
      Chunk& hole = chunks()[ref];
      bins.Remove(chunks(), ref);
      list.bytes -= hole.size;
      merged_.MixAsSubrange(records_, hole, hole.action);
      MakeCommonHole(ref);
    }
  }
  return list.bytes == 0;
}

}  // namespace bfc
