// Tracks which bytes of the common holes are really pending frees of the main list.
//
// Most programs make nearly all of their calls on one stream, and for that stream its own frees are as good as free
// memory. So one list at a time, the main list, may merge its frees into the common holes. The main stream then sees
// the very heap that a program with no streams would. A hole that has taken in such a free is "mixed". Others may not
// use its pending bytes, so the heap separates those out before they take from it.
//
// A mixed hole counts as pending throughout, with the timestamp of the latest free that joined it, except where a
// subrange says otherwise. A subrange is a record of a range that is free for all (timestamp 0), or that keeps an
// earlier timestamp of its own:
//
//   address              subranges_from                                            end()
//   |  pending since 90  |  subrange: since 40  |  pending since 90  |  subrange: free  |
//                           first  <------------- ring ------------->  last_subrange
//
// In a steady state a hole has no subrange, except at the end of a region that has never been used. So the fast path
// only has to check that its block ends by `subranges_from`.
//
// Invariants:
//  - A hole's subranges lie inside it and do not overlap. They form a ring in address order, through `hole.right`.
//  - `subranges_from` is the address of the first one, or UINT64_MAX if there is none.
//  - `last_subrange` and `subranges_from` hold junk in a hole that is not mixed.
//
// Not thread-safe. A copy of this object can read the holes in a copy of the records made at the same moment.
#ifndef BFC_ALLOCATOR_CORE_MERGED_FREES_H_
#define BFC_ALLOCATOR_CORE_MERGED_FREES_H_

#include <cstdint>

#include "absl/base/macros.h"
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

  // kCommonList if there is no main list, and so no mixed hole.
  FreeListId main_list() const { return list_; }
  // The pending bytes in all mixed holes, and in claimed pieces of them.
  uint64_t bytes() const { return bytes_; }
  // No pending byte was freed later than this.
  uint64_t latest() const { return latest_; }

  // Retires the pending bytes of every mixed hole, in constant time, and makes `list` the main list. `now` is the
  // latest action count.
  void SetMainList(RecordTable& records, FreeListId list, uint64_t now);

  // Below, each `hole` is a common hole or a claimed piece of one.

  // A mixed hole may have no pending byte left, once those have been cut off. HasPending tells.
  bool IsMixed(const Chunk& hole) const { return hole.action > retired_up_to_; }
  // Whether the hole is pending from its start to `end`, with no subrange in the way.
  bool IsPendingUpTo(const Chunk& hole, uint64_t end) const { return IsMixed(hole) && end <= hole.subranges_from; }
  bool HasPending(Chunks chunks, const Chunk& hole) const;
  // Visits parts that tile the hole, in address order, until `visit` returns false. A hole that is not mixed is one
  // part.
  void ForEachPart(Chunks chunks, const Chunk& hole, absl::FunctionRef<bool(Part)> visit) const;

  // Counts a block that is cut from the front of a hole which IsPendingUpTo the block's end.
  void CountTaken(uint64_t bytes) {
    ABSL_ASSERT(bytes <= bytes_);
    bytes_ -= bytes;
  }
  // Counts a new free that has become part of `hole`, and makes the hole mixed. If it was not mixed before, call
  // ClearSubranges first.
  void CountFreed(Chunk& hole, uint64_t bytes, uint64_t timestamp) {
    // A free that was no later than SetMainList's `now` would look as if it had been retired.
    ABSL_ASSERT(timestamp + timestamp_bias_ > retired_up_to_);
    ABSL_ASSERT(timestamp >= latest_);
    hole.action = timestamp + timestamp_bias_;
    bytes_ += bytes;
    latest_ = timestamp;
  }
  // Sets the hole's fields to say that it has no subrange. It drops no record.
  static void ClearSubranges(Chunk& hole) {
    hole.last_subrange = kNoChunk;
    hole.subranges_from = UINT64_MAX;
  }

  // The next three may each take one unused record.

  // Makes a chunk mixed, with one subrange that covers it all and has this timestamp, which may be 0.
  void MixAsSubrange(RecordTable& records, Chunk& hole, uint64_t timestamp);
  // Gives `hole` the subranges of `neighbour`, which may be a copy of a dropped record. Call it before `hole` takes
  // over the neighbour's addresses.
  void Join(RecordTable& records, Chunk& hole, Chunk& neighbour);
  // Gives `front` the subranges that lie in it. Call it after `front` has been cut from `rest`, and has its `action`.
  void Split(RecordTable& records, Chunk& front, Chunk& rest);

  // Makes the hole not mixed, and stops counting its pending bytes. Returns whether it had any.
  bool Unmix(RecordTable& records, Chunk& hole);

  // For validation. Adds a mixed hole's subranges and pending bytes to the totals, or returns false if it is corrupt.
  bool Recount(Chunks chunks, const Chunk& hole, uint64_t& subranges, uint64_t& bytes) const;

 private:
  ChunkRef NewSubrange(RecordTable& records, Part part);
  void DropSubrange(RecordTable& records, ChunkRef ref);

  // A common hole is mixed exactly when its `action` is above this, so raising it retires them all without a visit to
  // any. It is UINT64_MAX while there is no main list.
  uint64_t retired_up_to_ = UINT64_MAX;
  // A mixed hole's `action` is its timestamp plus this. MixAsSubrange makes holes mixed with no new action, by giving
  // them retired_up_to_ + 1. Each SetMainList raises the bias, so it retires those too even if `now` has not advanced.
  uint64_t timestamp_bias_ = 0;
  uint64_t bytes_ = 0;
  uint64_t latest_ = 0;
  FreeListId list_ = kCommonList;
  // All subranges are also on one chain, through `prev` and `next`, so that SetMainList can drop them at once.
  ChunkRef newest_subrange_ = kNoChunk;
  ChunkRef oldest_subrange_ = kNoChunk;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_MERGED_FREES_H_
