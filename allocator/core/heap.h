// Exact best fit with immediate coalescing, over integer addresses.
//
// Chunks tile each region. Every hole is in the bins of its list and zone, no two neighbouring holes
// share a list unless one is sealed, and every live chunk is in the live map. Not thread-safe.
//
// While the heap is "merging", frees into the home list go to the common holes instead; see home_frees.h.
//
// A two-ended heap has one region, whose common holes are the lower end's, the upper end's, or the gap
// between them. The inline methods know nothing of that, and are not for such a heap.
#ifndef BFC_ALLOCATOR_CORE_HEAP_H_
#define BFC_ALLOCATOR_CORE_HEAP_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/attributes.h"
#include "absl/base/optimization.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "allocator/core/bins.h"
#include "allocator/core/chunk.h"
#include "allocator/core/live_map.h"
#include "allocator/core/merged_frees.h"
#include "allocator/core/pending_lists.h"
#include "allocator/core/record_table.h"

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
  // Null unless two-ended. The lower end's holes are then those of the common list.
  const Ends* ends() const { return ends_.get(); }

  // Makes sure of enough spare records for any one call below, and must succeed once before any
  // other. May move the records. Returns false if the host has no memory.
  [[nodiscard]] bool ReserveRecords() {
    return records_.CountUnused(kMostRecordsPerCall) == kMostRecordsPerCall || AddRecords();
  }
  // Enough for TakeFront.
  bool has_unused_record() const { return records_.has_unused_record(); }
  // Leaks them, which turns the hot path away at no cost to it.
  void LeakUnusedRecords() { records_.LeakUnused(); }

  Chunks chunks() const { return records_.chunks(); }
  const Bins& bins(FreeListId list, Zone zone) const {
    return list == kCommonList ? common_[zone] : lists_[list].bins[zone];
  }

  // The bins that hold common holes: each zone's or, in a two-ended heap, each end's and the gap's.
  size_t common_sets() const { return ends_ != nullptr ? 3 : kZones; }
  const Bins& CommonSet(size_t index) const {
    if (ends_ == nullptr || index == 0) return common_[index];
    return index == 1 ? ends_->gap : ends_->upper;
  }

  // Where a block of this size belongs, and where an address lies.
  Zone ZoneFor(uint64_t size) const { return size < small_below_ ? kSmallZone : kLargeZone; }
  Zone ZoneAt(uint64_t address) const { return address - small_start_ < small_bytes_ ? kSmallZone : kLargeZone; }

  bool splits_exactly() const { return smallest_sure_split_ == kUnit; }
  // The size of the block that a request for `size` gets from `room` bytes.
  uint64_t BlockSize(uint64_t room, uint64_t size) const {
    if (ABSL_PREDICT_TRUE(splits_exactly())) return size;
    return room - size < std::min(size, smallest_sure_split_) ? room : size;
  }

  struct Fit {
    Zone zone;
    Bins& bins;
    ChunkRef hole;  // May be kNoChunk.
    uint64_t size;  // Of the block.
  };

  // The best fit among the common holes, mixed or not, for a block that needs no alignment. A caller
  // that knows that the heap splits exactly can say so, and spare it a test.
  ABSL_ATTRIBUTE_ALWAYS_INLINE Fit BestCommonFit(uint64_t size, bool is_exact) {
    const Zone zone = ZoneFor(size);
    Bins& bins = CommonBins(zone);
    const ChunkRef hole = bins.BestFit(chunks(), size);
    return {zone, bins, hole, is_exact ? size : BlockSize(chunks()[hole].size, size)};
  }

  // Makes a live block, and has `book` fill in its owner. The hole must be pending up to the block's
  // end if `on_main_stream`, and otherwise not mixed.
  template <typename Book>
  ABSL_ATTRIBUTE_ALWAYS_INLINE void TakeFront(const Fit& fit, bool on_main_stream, Book book) {
    if (on_main_stream) merged_.Took(fit.size);
    Cut(fit.bins, fit.hole, fit.size, on_main_stream ? merged_.list() : kCommonList, book);
  }
  // Makes a live block, whose owner the caller fills in, of any place whose pieces are common or of one other list.
  ChunkRef Take(Place place);

  // Holds kNoChunk unless `address` is the start of a live block.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef& FindLive(uint64_t address) const { return live_.Find(chunks(), address); }

  // The same, with what the inline frees would otherwise have to load again.
  struct Found {
    Chunks chunks;
    uint64_t address;
    ChunkRef& link;
    ChunkRef ref;

    Chunk& chunk() const { return chunks[ref]; }
  };
  ABSL_ATTRIBUTE_ALWAYS_INLINE Found Find(uint64_t address) const {
    ChunkRef& link = FindLive(address);
    return {chunks(), address, link, link};
  }

  // These make a hole of a block that has been found.

  // `timestamp` matters only outside the common list.
  void Free(ChunkRef& link, FreeListId list, uint64_t timestamp);
  // Into the common list of a heap that has no home list.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void FreeToCommon(const Found& block) {
    const Chunks chunks = block.chunks;
    const Chunk& chunk = block.chunk();
    LiveMap::Erase(chunk, block.link);
    Merge(chunks, CommonBins(ZoneAt(block.address)), block.ref, kCommonList, chunks[chunk.prev].tag == kCommonList,
          chunks[chunk.next].tag == kCommonList, [](Chunk& /*hole*/, bool /*is_new*/) {});
  }
  // Into the home list of a merging heap.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void FreeAndMerge(const Found& block, uint64_t timestamp) {
    const Chunks chunks = block.chunks;
    const ChunkRef ref = block.ref;
    const uint64_t address = block.address;
    LiveMap::Erase(chunks[ref], block.link);
    const uint64_t size = chunks[ref].size;
    const Chunk& prev = chunks[chunks[ref].prev];
    const Chunk& next = chunks[chunks[ref].next];
    const auto merge = [&](bool joins_prev, bool joins_next) ABSL_ATTRIBUTE_ALWAYS_INLINE {
      Merge(chunks, CommonBins(ZoneAt(address)), ref, kCommonList, joins_prev, joins_next,
            [&](Chunk& hole, bool is_new) {
              if (is_new) MergedFrees::ClearSubranges(hole);
              merged_.Freed(hole, size, timestamp);
            });
    };
    // The cases in which no subrange has to be made or moved.
    if (next.tag == kCommonList) {
      if (ABSL_PREDICT_TRUE(merged_.IsMixed(next))) {
        if (ABSL_PREDICT_TRUE(prev.tag != kCommonList)) return merge(false, true);
        if (ABSL_PREDICT_TRUE(merged_.IsMixed(prev) && prev.last_subrange == kNoChunk)) return merge(true, true);
      }
    } else if (ABSL_PREDICT_TRUE(prev.tag != kCommonList)) {
      return merge(false, false);
    } else if (ABSL_PREDICT_TRUE(merged_.IsMixed(prev))) {
      return merge(true, false);
    }
    MixIn(ref, timestamp);
  }
  // Makes the block a claimed place of the common list instead.
  Place FreeAndClaim(ChunkRef& link);

  // Sets a place aside, as pieces that remember their lists, and returns it with `first` updated.
  Place Claim(Place place);
  // Ends a claim by making the place one live block. It counts as having come from `list` or, if
  // none is given, from the one list whose pending frees it covers.
  ChunkRef Commit(Place claimed, std::optional<FreeListId> list = std::nullopt);
  // Ends a claim by putting every piece back.
  void Abandon(Place claimed);
  // Ends a claim on one whole hole of a list by moving it to the common list.
  void Retire(Place claimed);

  void AddRegion(uint64_t address, uint64_t size);
  // Adds the region that is the small zone, for blocks of less than `below` bytes.
  void AddSmallZone(uint64_t address, uint64_t size, uint64_t below);
  // The regions' sentinel records, in address order.
  const std::vector<ChunkRef>& regions() const { return regions_; }
  // The region is one hole, none of it pending.
  bool IsIdle(ChunkRef sentinel) const;
  void RemoveIdleRegion(ChunkRef sentinel);

  // Makes sure that the list exists.
  void OpenList(FreeListId list) { lists_.Open(list); }
  const PendingLists& lists() const { return lists_; }
  std::vector<FreeListId> TakeTurns(size_t most) { return lists_.TakeTurns(most); }
  // A merged hole takes the later timestamp, so a busy list's would never be over. After this, the holes
  // freed by `timestamp` merge with no other free.
  void Seal(FreeListId list, uint64_t timestamp) { lists_[list].sealed = timestamp; }
  // Claims each of the list's holes that was freed by `timestamp`, and passes it to `claimed`, which may
  // retire it. Unless `thorough`, a list with many later holes is looked at only now and then.
  void ClaimFreedBy(FreeListId list, uint64_t timestamp, bool thorough, absl::FunctionRef<void(Place)> claimed);
  uint64_t pending_bytes() const { return lists_.pending_bytes() + merged_.bytes(); }

  const MergedFrees& merged() const { return merged_; }
  bool is_merging() const { return is_merging_; }
  // Needs a home list, to be true.
  void SetMerging(bool merging) { is_merging_ = merging; }
  // Ends the wait of all that is mixed into common holes, and names the home list, or kCommonList for none.
  void Settle(FreeListId home, uint64_t now);
  // Moves what is pending in a common hole to the home list's own holes. These return false if the
  // host has no memory to finish.
  [[nodiscard]] bool Separate(ChunkRef hole);
  // The same for the mixed holes among the next so many common holes, in turn.
  [[nodiscard]] bool SeparateSome(uint64_t holes);
  // The reverse, for up to `holes` of the home list's. Returns whether that list has none left.
  bool RejoinSome(uint64_t holes);

  // A copy of this many bytes from `records()` is a snapshot that Chunks can read.
  uint64_t record_bytes() const { return uint64_t{records_.end_ref()} * 8; }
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
  // Claim may cut a hole twice, and a subrange each time.
  static constexpr uint64_t kMostRecordsPerCall = 4;

  // A hole of one set of common bins, which may have gone since. A size of 0 is the set's first.
  struct Cursor {
    size_t set = 0;
    uint64_t size = 0;
    uint64_t address = 0;
  };

  bool AddRecords();
  Bins& BinsOf(const Chunk& hole);

  ABSL_ATTRIBUTE_ALWAYS_INLINE Bins& CommonBins(Zone zone) {
    Bins* bins = &common_[zone];
    // Otherwise the compiler keeps the heap's address and the zone's offset in two registers, and spills.
    asm("" : "+r"(bins));
    return *bins;
  }

  // Takes a chunk out of its region's ring. A neighbour must take over its addresses.
  void Unlink(Chunks chunks, ChunkRef ref) {
    const ChunkRef prev = chunks[ref].prev;
    const ChunkRef next = chunks[ref].next;
    chunks[prev].next = next;
    chunks[next].prev = prev;
    records_.Drop(chunks, ref);
  }

  // Moves a chunk's first `size` bytes to a new record, whose tag the caller sets. The rest keeps
  // the old record, so that a large hole can stay where it is in its bin.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef SplitFront(Chunks chunks, ChunkRef rest_ref, uint64_t size) {
    const ChunkRef ref = records_.New(chunks);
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

  // Makes the front of a hole a live block that came from `list`. The hole's rest is sorted last, since
  // that may need a call, and little then has to be kept across it.
  template <typename Book>
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef Cut(Bins& bins, ChunkRef hole, uint64_t size, FreeListId list, Book book) {
    const Chunks chunks = this->chunks();
    ChunkRef& bucket = live_.BucketOf(chunks[hole].address);
    const auto make_live = [&](ChunkRef ref) ABSL_ATTRIBUTE_ALWAYS_INLINE {
      chunks[ref].tag = kLiveTag | list;
      LiveMap::Insert(chunks, ref, bucket);
      book(chunks[ref]);
      return ref;
    };
    if (__builtin_expect_with_probability(chunks[hole].size == size, 0, 0.67)) {
      bins.Remove(chunks, hole);
      return make_live(hole);
    }
    const ChunkRef ref = make_live(SplitFront(chunks, hole, size));
    bins.Resized(chunks, hole);
    return ref;
  }

  // Makes a hole of a chunk that is in no bin and not in the live map. A neighbour's record survives if
  // one joins, the next before the previous. `mark` gets the hole, and whether its record is the chunk's.
  template <typename Mark>
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Merge(Chunks chunks, Bins& bins, ChunkRef ref, FreeListId list, bool joins_prev,
                                          bool joins_next, Mark mark) {
    Chunk& chunk = chunks[ref];
    const ChunkRef prev_ref = chunk.prev;
    const ChunkRef next_ref = chunk.next;
    Chunk& prev = chunks[prev_ref];
    Chunk& next = chunks[next_ref];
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
      chunk.tag = list;
      mark(chunk, true);
      return bins.Insert(chunks, ref);
    }
    mark(chunks[merged], false);
    bins.Resized(chunks, merged);
  }

  // A free of `list`, dated `timestamp`, merges with this neighbour.
  bool Joins(const Chunk& neighbour, FreeListId list, uint64_t timestamp) const {
    if (list == kCommonList || neighbour.tag != list) return neighbour.tag == list;
    return std::min(neighbour.action, timestamp) > lists_[list].sealed || neighbour.action == timestamp;
  }

  // These make a hole of a chunk that is in no bin and not in the live map, in any heap.
  // The chunk is mixed or not already.
  void MakeCommonHole(ChunkRef ref);
  void MakePendingHole(ChunkRef ref, FreeListId list, uint64_t timestamp);
  // The chunk was freed just now, into the home list.
  ABSL_ATTRIBUTE_NOINLINE void MixIn(ChunkRef ref, uint64_t timestamp);

  bool AreEndsInOrder() const;

  RecordTable records_;
  LiveMap live_;
  const uint64_t smallest_sure_split_;
  uint64_t small_below_ = 0;
  uint64_t small_start_ = 0;
  uint64_t small_bytes_ = 0;
  MergedFrees merged_;
  bool is_merging_ = false;
  std::array<Bins, kZones> common_;
  PendingLists lists_;
  std::vector<ChunkRef> regions_;
  std::unique_ptr<Ends> ends_;
  Cursor separate_next_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_HEAP_H_
