// Heap's methods that move the main list's frees out of the common holes, and back in.
#include "absl/base/macros.h"
#include "allocator/core/heap.h"

namespace bfc {

void Heap::SetMainList(FreeListId main_list, uint64_t now) {
  ABSL_ASSERT(main_list <= lists_.last());
  merged_.SetMainList(records_, main_list, now);
  if (main_list == kCommonList) is_merging_ = false;
}

bool Heap::Separate(ChunkRef hole) {
  ABSL_ASSERT(chunks()[hole].is_common_hole());
  // Each round moves out the first pending part. What lies after that part keeps the hole's record, so `hole` names
  // whatever is left to do.
  for (bool has_more = true; has_more;) {
    if (!ReserveRecords()) return false;
    const MutableChunks chunks = mutable_chunks();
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
    MakePendingHole(piece, merged_.main_list(), part.timestamp);
  }
  return true;
}

bool Heap::SeparateSome(uint64_t holes) {
  for (SeparationCursor& cursor = separate_next_; holes != 0 && merged_.bytes() != 0; --holes) {
    const Bins& bins = CommonBinsAt(cursor.set);
    const ChunkRef ref = cursor.size == 0 ? bins.First(mutable_chunks())
                                          : bins.LowerBound(mutable_chunks(), cursor.size, cursor.address);
    const ChunkRef next = ref != kNoChunk ? bins.Next(mutable_chunks(), ref) : kNoChunk;
    cursor = next != kNoChunk
                 ? SeparationCursor{cursor.set, mutable_chunks()[next].size, mutable_chunks()[next].address}
                 : SeparationCursor{(cursor.set + 1) % common_bins_count()};
    if (ref != kNoChunk && merged_.IsMixed(mutable_chunks()[ref]) && !Separate(ref)) return false;
  }
  return true;
}

bool Heap::MergeSome(uint64_t holes) {
  PendingList& list = lists_[merged_.main_list()];
  for (Bins& bins : list.bins) {
    // The largest holes go first, since they matter most to placement.
    for (; list.bytes != 0 && holes != 0 && ReserveRecords(); --holes) {
      const ChunkRef ref = bins.Last(mutable_chunks());
      if (ref == kNoChunk) break;
      Chunk& hole = mutable_chunks()[ref];
      bins.Remove(mutable_chunks(), ref);
      list.bytes -= hole.size;
      merged_.MixAsSubrange(records_, hole, hole.action);
      MakeCommonHole(ref);
    }
  }
  return list.bytes == 0;
}

}  // namespace bfc
