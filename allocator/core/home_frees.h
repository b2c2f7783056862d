// Which bytes of the common holes are pending frees of the home lane.
//
// Most programs make nearly all of their calls on one stream, and for that stream its own frees are as
// good as free memory. So one lane at a time, the home lane, may merge its frees into the common holes.
// Its stream then sees the very heap that a program with no streams would. A hole with such bytes in it
// is "mixed", and nobody else may take from it.
//
// A mixed hole is taken to be pending throughout, as of the date in its `action`, except for its spans.
// A span is a record of a range that is free (date 0) or that was freed earlier. In a steady state a
// hole has none, except at its unused end, so the hot path only compares with `spans_from`.
//
// A hole's spans form a ring in address order, through `hole.right`, which `last_span` enters. All spans
// are also on one list, through `prev` and `next`, so that Settle can drop them at once. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_HOME_FREES_H_
#define BFC_ALLOCATOR_CORE_HOME_FREES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "allocator/core/chunk.h"
#include "allocator/core/record_table.h"

namespace bfc {

class HomeFrees {
 public:
  // A range of a common hole. The date is that of its free if it is pending, and otherwise 0.
  struct Part {
    uint64_t address = 0;
    uint64_t size = 0;
    uint64_t date = 0;
  };

  // kCommonLane if there is no home lane, and so no mixed hole.
  Lane lane() const { return lane_; }
  uint64_t bytes() const { return bytes_; }
  // No pending byte was freed later than this.
  uint64_t latest() const { return latest_; }

  // Makes every common hole free for all, in constant time, and `lane` the home lane from here on.
  // `now` is the date of the latest action.
  void Settle(RecordTable& records, Lane lane, uint64_t now);

  // The rest is for common holes and claimed pieces of them.

  bool IsMixed(const Chunk& hole) const { return hole.action > settled_; }
  // The hole is pending from its start to `end`, with no span in the way.
  bool IsPendingUpTo(const Chunk& hole, uint64_t end) const { return IsMixed(hole) && end <= hole.spans_from; }
  bool HasPending(Chunks chunks, const Chunk& hole) const;
  // In address order, until `visit` returns false.
  void ForEachPart(Chunks chunks, const Chunk& hole, absl::FunctionRef<bool(Part)> visit) const;

  // Books bytes that were cut from the front of a hole that IsPendingUpTo their end.
  void Took(uint64_t bytes) { bytes_ -= bytes; }
  // Books bytes that were freed just now, and are part of `hole`, which is mixed or has no spans.
  void Freed(Chunk& hole, uint64_t bytes, uint64_t date) {
    hole.action = date + skew_;
    bytes_ += bytes;
    latest_ = date;
  }
  static void ClearSpans(Chunk& hole) {
    hole.last_span = kNoChunk;
    hole.spans_from = UINT64_MAX;
  }

  // Makes a chunk mixed, with one span of an earlier date. Needs a spare record.
  void MarkAsSpan(RecordTable& records, Chunk& hole, uint64_t date);
  // Call before `hole` takes over the addresses of `neighbour`, which is a copy. Needs a spare record.
  void Join(RecordTable& records, Chunk& hole, Chunk& neighbour);
  // Call after `front` has been cut from `rest`. Needs a spare record.
  void Split(RecordTable& records, Chunk& front, Chunk& rest);
  // Stops counting the hole's pending bytes, and returns whether it had any.
  bool Unmix(RecordTable& records, Chunk& hole);

  // Adds a mixed hole's spans and pending bytes to the totals. Returns false if they are out of order.
  bool Recount(Chunks chunks, const Chunk& hole, uint64_t& spans, uint64_t& bytes) const;

 private:
  ChunkRef NewSpan(RecordTable& records, Part part);
  void DropSpan(RecordTable& records, ChunkRef ref);

  // A mixed hole's `action` is its date plus `skew_`. Each Settle raises the skew, so that it outdates
  // every mixed hole even if no action has come between.
  uint64_t settled_ = UINT64_MAX;
  uint64_t skew_ = 0;
  uint64_t bytes_ = 0;
  uint64_t latest_ = 0;
  Lane lane_ = kCommonLane;
  ChunkRef newest_span_ = kNoChunk;
  ChunkRef oldest_span_ = kNoChunk;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_HOME_FREES_H_
