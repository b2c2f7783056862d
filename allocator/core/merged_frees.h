// Which bytes of the common holes are pending frees of the home list.
//
// Most programs make nearly all of their calls on one stream, and for that stream its own frees are as
// good as free memory. So one list at a time, the home list, may merge its frees into the common holes.
// Its stream then sees the very heap that a program with no streams would. A hole with such bytes in it
// is "mixed", and nobody else may take from it.
//
// A mixed hole is taken to be pending throughout, as of the timestamp in its `action`, except for its subranges.
// A subrange is a record of a range that is free (timestamp 0) or that was freed earlier. In a steady state a
// hole has none, except at its unused end, so the hot path only compares with `subranges_from`.
//
// A hole's subranges form a ring in address order, through `hole.right`, which `last_subrange` enters. All subranges
// are also on one list, through `prev` and `next`, so that Settle can drop them at once. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_MERGED_FREES_H_
#define BFC_ALLOCATOR_CORE_MERGED_FREES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "allocator/core/chunk.h"
#include "allocator/core/record_table.h"

namespace bfc {

class MergedFrees {
 public:
  // A range of a common hole. The timestamp is that of its free if it is pending, and otherwise 0.
  struct Part {
    uint64_t address = 0;
    uint64_t size = 0;
    uint64_t timestamp = 0;
  };

  // kCommonList if there is no home list, and so no mixed hole.
  FreeListId list() const { return list_; }
  uint64_t bytes() const { return bytes_; }
  // No pending byte was freed later than this.
  uint64_t latest() const { return latest_; }

  // Makes every common hole free for all, in constant time, and `list` the home list from here on.
  // `now` is the timestamp of the latest action.
  void Settle(RecordTable& records, FreeListId list, uint64_t now);

  // The rest is for common holes and claimed pieces of them.

  bool IsMixed(const Chunk& hole) const { return hole.action > settled_; }
  // The hole is pending from its start to `end`, with no subrange in the way.
  bool IsPendingUpTo(const Chunk& hole, uint64_t end) const { return IsMixed(hole) && end <= hole.subranges_from; }
  bool HasPending(Chunks chunks, const Chunk& hole) const;
  // In address order, until `visit` returns false.
  void ForEachPart(Chunks chunks, const Chunk& hole, absl::FunctionRef<bool(Part)> visit) const;

  // Books bytes that were cut from the front of a hole that IsPendingUpTo their end.
  void Took(uint64_t bytes) { bytes_ -= bytes; }
  // Books bytes that were freed just now, and are part of `hole`, which is mixed or has no subranges.
  void Freed(Chunk& hole, uint64_t bytes, uint64_t timestamp) {
    hole.action = timestamp + skew_;
    bytes_ += bytes;
    latest_ = timestamp;
  }
  static void ClearSubranges(Chunk& hole) {
    hole.last_subrange = kNoChunk;
    hole.subranges_from = UINT64_MAX;
  }

  // Makes a chunk mixed, with one subrange of an earlier timestamp. Needs a spare record.
  void MixAsSubrange(RecordTable& records, Chunk& hole, uint64_t timestamp);
  // Call before `hole` takes over the addresses of `neighbour`, which is a copy. Needs a spare record.
  void Join(RecordTable& records, Chunk& hole, Chunk& neighbour);
  // Call after `front` has been cut from `rest`. Needs a spare record.
  void Split(RecordTable& records, Chunk& front, Chunk& rest);
  // Stops counting the hole's pending bytes, and returns whether it had any.
  bool Unmix(RecordTable& records, Chunk& hole);

  // Adds a mixed hole's subranges and pending bytes to the totals. Returns false if they are out of order.
  bool Recount(Chunks chunks, const Chunk& hole, uint64_t& subranges, uint64_t& bytes) const;

 private:
  ChunkRef NewSubrange(RecordTable& records, Part part);
  void DropSubrange(RecordTable& records, ChunkRef ref);

  // A mixed hole's `action` is its timestamp plus `skew_`. Each Settle raises the skew, so that it outdates
  // every mixed hole even if no action has come between.
  uint64_t settled_ = UINT64_MAX;
  uint64_t skew_ = 0;
  uint64_t bytes_ = 0;
  uint64_t latest_ = 0;
  FreeListId list_ = kCommonList;
  ChunkRef newest_subrange_ = kNoChunk;
  ChunkRef oldest_subrange_ = kNoChunk;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_MERGED_FREES_H_
