// Exact best fit with immediate coalescing, over integer addresses.
//
// Chunks tile each region. Every hole is in its lane's bins, no two neighbouring holes share a lane
// unless one is sealed, and every live chunk is in the live map. Not thread-safe.
//
// A two-ended heap has one region, whose common holes are the lower end's, the upper end's, or the gap
// between them. Take and FreeInline know nothing of that, and are not for such a heap.
#ifndef BFC_ALLOCATOR_CORE_HEAP_H_
#define BFC_ALLOCATOR_CORE_HEAP_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/attributes.h"
#include "absl/status/status.h"
#include "allocator/base/mapped_buffer.h"
#include "allocator/core/bins.h"
#include "allocator/core/chunk.h"
#include "allocator/core/live_map.h"

namespace bfc {

// Where a block would go: a range that starts in the hole `first`, and may run on through later holes.
struct Place {
  ChunkRef first = kNoChunk;
  uint64_t address = 0;
  uint64_t size = 0;
  bool upper = false;  // The end that gains whatever the range takes of the gap.

  explicit operator bool() const { return first != kNoChunk; }
};

// Below `gap_start` all is the lower end's, and from `gap_end` on the upper end's. Between them is one
// common hole or nothing, and no other common hole touches them.
struct Ends {
  uint64_t gap_start = 0;
  uint64_t gap_end = 0;
  Bins gap;
  Bins upper{/*highest_first=*/true};
};

class Heap {
 public:
  // With `classic`, a hole is split only if the rest is as large as the request or is 128 MiB.
  explicit Heap(bool classic) : smallest_sure_split_(classic ? 128 << 20 : kUnit) {}

  // Before the first region.
  void MakeTwoEnded() { ends_ = std::make_unique<Ends>(); }
  // Null unless two-ended. The lower end's holes are then bins(kCommonLane).
  const Ends* ends() const { return ends_.get(); }

  // Makes sure of enough spare records for any one call below, and must succeed once before any
  // other. May move the records. Returns false if the host has no memory.
  [[nodiscard]] bool ReserveRecords();
  // Enough for Take.
  bool has_spare() const { return spares_ != kNoChunk; }
  // Leaks them, which turns the hot path away at no cost to it.
  void DropSpares() { spares_ = kNoChunk; }

  Chunks chunks() const { return Chunks(records_.data()); }
  const Bins& bins(Lane lane) const { return lane == kCommonLane ? common_ : lanes_[lane - 1]->bins; }

  // The size of the block that a request for `size` gets from `room` bytes.
  uint64_t BlockSize(uint64_t room, uint64_t size) const {
    if (ABSL_PREDICT_TRUE(smallest_sure_split_ == kUnit)) return size;
    return room - size < std::min(size, smallest_sure_split_) ? room : size;
  }

  // Cuts a live block from the front of a hole of `lane`. The caller fills in its owner.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef Take(Lane lane, ChunkRef ref, uint64_t size) {
    const Chunks chunks = this->chunks();
    Bins& bins = BinsOf(lane);
    if (lane != kCommonLane) lanes_[lane - 1]->bytes -= size;
    if (chunks[ref].size == size) {
      bins.Remove(chunks, ref);
    } else {
      const ChunkRef rest = ref;
      ref = SplitFront(chunks, rest, size);
      bins.Resized(chunks, rest);
    }
    chunks[ref].tag = kLiveTag | lane;
    live_.Insert(chunks, ref);
    return ref;
  }

  // Holds kNoChunk unless `address` is the start of a live block.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef& FindLive(uint64_t address) const { return live_.Find(chunks(), address); }

  // Makes a hole of the block that FindLive found. `action` matters only outside the common lane.
  void Free(ChunkRef& link, Lane lane, uint64_t action);
  ABSL_ATTRIBUTE_ALWAYS_INLINE void FreeInline(ChunkRef& link, Lane lane, uint64_t action) {
    const Chunks chunks = this->chunks();
    const ChunkRef ref = link;
    LiveMap::Erase(chunks, link);
    Coalesce(chunks, ref, lane, action);
  }
  // Makes the block a claimed place of the common lane instead.
  Place FreeAndClaim(ChunkRef& link);

  // Sets a place aside, as pieces that remember their lanes, and returns it with `first` updated.
  Place Claim(Place place);
  // Ends a claim by making the place one live block that came from `lane`.
  ChunkRef Commit(Place claimed, Lane lane);
  // Ends a claim by putting every piece back.
  void Abandon(Place claimed);
  // Ends a claim on one whole hole by moving it to the common lane.
  void Retire(Place claimed);

  void AddRegion(uint64_t address, uint64_t size);
  // The regions' edge records, in address order.
  const std::vector<ChunkRef>& regions() const { return regions_; }
  // The region is one hole of the common lane.
  bool IsIdle(ChunkRef edge) const;
  void RemoveIdleRegion(ChunkRef edge);

  // Makes sure that the lane exists.
  void OpenLane(Lane lane);
  // A merged hole takes the later date, so a busy lane's would never be over. After this, the holes
  // freed by `date` merge with no other free.
  void Seal(Lane lane, uint64_t date) { lanes_[lane - 1]->sealed = date; }
  // In holes and claimed pieces, outside the common lane.
  uint64_t lane_bytes(Lane lane) const { return lanes_[lane - 1]->bytes; }
  uint64_t pending_bytes() const;

  // The chunk around `address`, or kNoChunk. Linear in the number of chunks.
  ChunkRef FindContaining(uint64_t address) const;
  // A copy of this many bytes from `records()` is a snapshot that Chunks can read.
  uint64_t record_bytes() const { return uint64_t{end_ref_} * 8; }
  const char* records() const { return records_.data(); }
  uint64_t bookkeeping_bytes() const;

  struct Totals {
    uint64_t live_bytes = 0;
    uint64_t live_chunks = 0;
    uint64_t region_bytes = 0;
  };
  // Checks every invariant, and recounts `totals`.
  absl::Status Validate(Totals& totals) const;

 private:
  struct PendingLane {
    uint64_t bytes = 0;
    uint64_t sealed = 0;
    Bins bins;
  };

  Bins& BinsOf(Lane lane) { return lane == kCommonLane ? common_ : lanes_[lane - 1]->bins; }

  Bins& BinsOf(const Chunk& hole);

  ChunkRef NewRecord(Chunks chunks) {
    const ChunkRef ref = spares_;
    spares_ = chunks[ref].next;
    return ref;
  }

  void DropRecord(Chunks chunks, ChunkRef ref) {
    chunks[ref].tag = kSpareTag;
    chunks[ref].next = spares_;
    spares_ = ref;
  }

  // Takes a chunk out of its region's ring. A neighbour must take over its addresses.
  void Unlink(Chunks chunks, ChunkRef ref) {
    const ChunkRef prev = chunks[ref].prev;
    const ChunkRef next = chunks[ref].next;
    chunks[prev].next = next;
    chunks[next].prev = prev;
    DropRecord(chunks, ref);
  }

  // Moves a chunk's first `size` bytes to a new record, whose tag the caller sets. The rest keeps
  // the old record, so that a large hole can stay where it is in its bin.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef SplitFront(Chunks chunks, ChunkRef rest_ref, uint64_t size) {
    const ChunkRef ref = NewRecord(chunks);
    Chunk& front = chunks[ref];
    Chunk& rest = chunks[rest_ref];
    const ChunkRef prev = rest.prev;
    front.address = rest.address;
    front.size = size;
    front.prev = prev;
    front.next = rest_ref;
    chunks[prev].next = ref;
    rest.prev = ref;
    rest.address += size;
    rest.size -= size;
    return ref;
  }

  // A free of `lane`, dated `action`, merges with this neighbour.
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool Joins(const Chunk& neighbour, Lane lane, uint64_t action) const {
    if (lane == kCommonLane || neighbour.tag != lane) return neighbour.tag == lane;
    return std::min(neighbour.action, action) > lanes_[lane - 1]->sealed || neighbour.action == action;
  }

  // Makes a hole of a chunk that is in no bin and not in the live map.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Coalesce(Chunks chunks, ChunkRef ref, Lane lane, uint64_t action) {
    Bins& bins = BinsOf(lane);
    Chunk& chunk = chunks[ref];
    const ChunkRef prev_ref = chunk.prev;
    const ChunkRef next_ref = chunk.next;
    Chunk& prev = chunks[prev_ref];
    Chunk& next = chunks[next_ref];
    const bool joins_prev = Joins(prev, lane, action);
    const bool joins_next = Joins(next, lane, action);
    if (lane != kCommonLane) {
      lanes_[lane - 1]->bytes += chunk.size;
      if (joins_prev) action = std::max(action, prev.action);
      if (joins_next) action = std::max(action, next.action);
    }

    ChunkRef merged;
    if (joins_next) {
      merged = next_ref;
      next.address = chunk.address;
      next.size += chunk.size;
      Unlink(chunks, ref);
      if (joins_prev) {
        next.address = prev.address;
        next.size += prev.size;
        Unlink(chunks, prev_ref);
        bins.Remove(chunks, prev_ref);
      }
    } else if (joins_prev) {
      merged = prev_ref;
      prev.size += chunk.size;
      Unlink(chunks, ref);
    } else {
      chunk.tag = lane;
      if (lane != kCommonLane) chunk.action = action;
      return bins.Insert(chunks, ref);
    }
    if (lane != kCommonLane) chunks[merged].action = action;
    bins.Resized(chunks, merged);
  }

  // Coalesce, for any heap.
  void MakeHole(ChunkRef ref, Lane lane, uint64_t action);
  bool AreEndsInOrder() const;

  // Returns a claimed piece to `lane`.
  void Unclaim(ChunkRef ref, Lane lane);

  MappedBuffer records_;
  LiveMap live_;
  ChunkRef spares_ = kNoChunk;
  ChunkRef end_ref_ = 0;
  const uint64_t smallest_sure_split_;
  std::vector<std::unique_ptr<PendingLane>> lanes_;
  std::vector<ChunkRef> regions_;
  Bins common_;
  std::unique_ptr<Ends> ends_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_HEAP_H_
