// Heap::Validate. It walks every region's ring, counts what it finds, and then compares the counts with the bins, the
// pending lists, the live map and the record table.
#include <vector>

#include "absl/strings/str_cat.h"
#include "allocator/core/heap.h"

namespace bfc {
namespace {

absl::Status Corruption(const char* what, uint64_t where) {
  return absl::InternalError(absl::StrCat("the heap is corrupt: ", what, " at 0x", absl::Hex(where)));
}

}  // namespace

bool Heap::AreEndsInOrder() const {
  const Chunks chunks = this->chunks();
  const Bins& lower = common_[kLargeZone];
  for (ChunkRef ref = lower.First(chunks); ref != kNoChunk; ref = lower.Next(chunks, ref)) {
    if (chunks[ref].end() >= ends_->gap_start) return false;
  }
  for (ChunkRef ref = ends_->upper.First(chunks); ref != kNoChunk; ref = ends_->upper.Next(chunks, ref)) {
    if (chunks[ref].address <= ends_->gap_end) return false;
  }
  const ChunkRef gap = ends_->gap.First(chunks);
  if (gap == kNoChunk) return ends_->gap_start == ends_->gap_end;
  return gap == ends_->gap.Last(chunks) && chunks[gap].address == ends_->gap_start &&
         chunks[gap].end() == ends_->gap_end;
}

absl::Status Heap::Validate(Totals& totals) const {
  const Chunks chunks = this->chunks();
  const uint64_t capacity = records_.end_ref() / kRefStride - 1;
  std::vector<std::array<int64_t, kZones>> holes(lists_.last() + 1);
  std::vector<uint64_t> bytes(lists_.last() + 1);
  uint64_t mixed_bytes = 0;
  uint64_t records = regions_.size();
  uint64_t cursor = 0;
  totals = {};

  for (const ChunkRef sentinel : regions_) {
    const Chunk& region = chunks[sentinel];
    if (region.tag != kSentinelTag || region.address < cursor) return Corruption("a misplaced region", region.address);
    totals.region_bytes += region.size;
    cursor = region.address;
    ChunkRef prev = sentinel;
    for (ChunkRef ref = region.next; ref != sentinel; prev = ref, ref = chunks[ref].next, ++records) {
      const Chunk& chunk = chunks[ref];
      if (chunk.prev != prev || chunk.address != cursor) return Corruption("a gap or overlap", cursor);
      if (chunk.size == 0 || chunk.size % kUnit != 0) return Corruption("a bad size", cursor);
      if ((chunk.tag & (kSentinelTag | kUnusedTag)) != 0 || chunk.list() > lists_.last())
        return Corruption("a bad tag", cursor);
      if ((chunk.tag & kLiveTag) != 0) {
        if (FindLive(chunk.address) != ref) return Corruption("a block missing from the live map", cursor);
        if (chunk.live.padding >= chunk.size) return Corruption("bad padding", cursor);
        totals.live_bytes += chunk.size;
        ++totals.live_blocks;
      } else {
        if (chunk.is_hole() && MergesWith(chunks[prev], chunk.tag, chunk.action))
          return Corruption("holes left unmerged", cursor);
        if (chunk.list() == kCommonList && merged_.IsMixed(chunk) &&
            !merged_.Recount(chunks, chunk, records, mixed_bytes))
          return Corruption("subranges out of order", cursor);
        if (chunk.is_hole() && chunk.tag != kCommonList && chunk.action < lists_[chunk.tag].oldest)
          return Corruption("a hole older than its list's oldest", cursor);
        holes[chunk.list()][ZoneAt(cursor)] += chunk.is_hole() ? 1 : 0;
        bytes[chunk.list()] += chunk.size;
      }
      cursor = chunk.end();
    }
    if (cursor != region.end() || region.prev != prev) return Corruption("a region that is not tiled", cursor);
  }

  if (ends_ != nullptr) {
    const int64_t in_gap = ends_->gap.Check(chunks, kCommonList);
    const int64_t in_upper = ends_->upper.Check(chunks, kCommonList);
    if (in_gap < 0 || in_upper < 0 || !AreEndsInOrder())
      return Corruption("holes on the wrong side of the gap", ends_->gap_start);
    holes[kCommonList][kLargeZone] -= in_gap + in_upper;
  }
  uint64_t list_bytes = 0;
  for (FreeListId list = 0; list <= lists_.last(); ++list) {
    for (const Zone zone : {kLargeZone, kSmallZone}) {
      if (bins(list, zone).Check(chunks, list) != holes[list][zone]) return Corruption("wrong bins for the list", list);
    }
    if (list == kCommonList) continue;
    if (bytes[list] != lists_[list].bytes) return Corruption("a wrong total for the list", list);
    list_bytes += bytes[list];
  }
  if (list_bytes != lists_.pending_bytes()) return Corruption("a list missing from the queue", 0);
  if (mixed_bytes != merged_.bytes()) return Corruption("a wrong total for the main list", merged_.main_list());
  if (live_.Count(chunks) != totals.live_blocks) return Corruption("a stale entry in the live map", 0);
  records += records_.CountUnused(capacity + 1);
  return records == capacity ? absl::OkStatus() : Corruption("records lost or in use twice", 0);
}

}  // namespace bfc
