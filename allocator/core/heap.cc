#include "allocator/core/heap.h"

#include <utility>

namespace bfc {

bool Heap::AddRecords() {
  constexpr uint32_t kBucketsPerRecord = 4;
  const uint32_t records = records_.end_ref() / kRefStride + RecordTable::kBatch / kRefStride;
  return live_.GrowTo(chunks(), records * kBucketsPerRecord) && records_.AddBatch();
}

Bins& Heap::BinsOf(const Chunk& hole) {
  if (hole.tag != kCommonList) return lists_[hole.tag].bins[ZoneAt(hole.address)];
  if (ends_ == nullptr || hole.address < ends_->gap_start) return common_[ZoneAt(hole.address)];
  return hole.address < ends_->gap_end ? ends_->gap : ends_->upper;
}

void Heap::MakeCommonHole(ChunkRef ref) {
  const Chunks chunks = this->chunks();
  Chunk& hole = chunks[ref];
  hole.tag = kCommonList;
  for (const ChunkRef side : {hole.prev, hole.next}) {
    if (chunks[side].tag != kCommonList) continue;
    Chunk neighbour = chunks[side];
    BinsOf(neighbour).Remove(chunks, side);
    // Unlinking first leaves Join the spare record that it may need, so a free never fails.
    Unlink(chunks, side);
    merged_.Join(records_, hole, neighbour);
    hole.address = std::min(hole.address, neighbour.address);
    hole.size += neighbour.size;
  }
  if (ends_ != nullptr && hole.address <= ends_->gap_end && ends_->gap_start <= hole.end()) {
    ends_->gap_start = hole.address;
    ends_->gap_end = hole.end();
  }
  BinsOf(hole).Insert(chunks, ref);
}

void Heap::MakePendingHole(ChunkRef ref, FreeListId list, uint64_t timestamp) {
  const Chunks chunks = this->chunks();
  const Chunk& chunk = chunks[ref];
  const bool joins_prev = Joins(chunks[chunk.prev], list, timestamp);
  const bool joins_next = Joins(chunks[chunk.next], list, timestamp);
  lists_.Add(list, chunk.size, timestamp);
  if (joins_prev) timestamp = std::max(timestamp, chunks[chunk.prev].action);
  if (joins_next) timestamp = std::max(timestamp, chunks[chunk.next].action);
  Merge(chunks, lists_[list].bins[ZoneAt(chunk.address)], ref, list, joins_prev, joins_next,
        [timestamp](Chunk& hole, bool /*is_new*/) { hole.action = timestamp; });
}

void Heap::MixIn(ChunkRef ref, uint64_t timestamp) {
  Chunk& chunk = chunks()[ref];
  MergedFrees::ClearSubranges(chunk);
  merged_.Freed(chunk, chunk.size, timestamp);
  MakeCommonHole(ref);
}

void Heap::Free(ChunkRef& link, FreeListId list, uint64_t timestamp) {
  const ChunkRef ref = FreeAndClaim(link).first;
  if (list == kCommonList) return MakeCommonHole(ref);
  is_merging_&& list == merged_.list() ? MixIn(ref, timestamp) : MakePendingHole(ref, list, timestamp);
}

Place Heap::FreeAndClaim(ChunkRef& link) {
  const ChunkRef ref = link;
  LiveMap::Erase(chunks()[ref], link);
  Chunk& chunk = chunks()[ref];
  chunk.tag = kCommonList | kClaimedTag;
  chunk.action = 0;
  return {ref, chunk.address, chunk.size};
}

ChunkRef Heap::Take(Place place) {
  const Chunk& hole = chunks()[place.first];
  const bool is_front = ends_ == nullptr && place.address == hole.address && place.size <= hole.size;
  if (!is_front || (hole.tag == kCommonList && merged_.IsMixed(hole))) return Commit(Claim(place));
  if (hole.tag != kCommonList) lists_[hole.tag].bytes -= place.size;
  return Cut(BinsOf(hole), place.first, place.size, hole.tag, [](Chunk& /*block*/) {});
}

Place Heap::Claim(Place place) {
  const Chunks chunks = this->chunks();
  const uint64_t end = place.address + place.size;
  ChunkRef ref = place.first;
  while (chunks[ref].end() <= place.address) ref = chunks[ref].next;

  for (uint64_t cursor = place.address; cursor < end; cursor = chunks[ref].end(), ref = chunks[ref].next) {
    const auto split_at = [&](uint64_t address) {
      const ChunkRef front = SplitFront(chunks, ref, address - chunks[ref].address);
      chunks[front].tag = chunks[ref].tag;
      chunks[front].action = chunks[ref].action;
      if (chunks[ref].tag == kCommonList) merged_.Split(records_, chunks[front], chunks[ref]);
      return front;
    };
    const auto put_back = [&](ChunkRef rest) { BinsOf(chunks[rest]).Insert(chunks, rest); };
    Bins& bins = BinsOf(chunks[ref]);
    bins.Remove(chunks, ref);
    if (ends_ != nullptr && &bins == &ends_->gap) {
      place.upper ? ends_->gap_end = cursor : ends_->gap_start = std::min(end, ends_->gap_end);
    }
    if (chunks[ref].address < cursor) put_back(split_at(cursor));
    if (chunks[ref].end() > end) put_back(std::exchange(ref, split_at(end)));
    chunks[ref].tag |= kClaimedTag;
    if (cursor == place.address) place.first = ref;
  }
  return place;
}

ChunkRef Heap::Commit(Place claimed, std::optional<FreeListId> list) {
  const Chunks chunks = this->chunks();
  Chunk& block = chunks[claimed.first];
  uint64_t size = 0;
  FreeListId covered = kCommonList;
  for (ChunkRef ref = claimed.first; size < claimed.size; ref = block.next) {
    Chunk& piece = chunks[ref];
    size += piece.size;
    if (piece.list() != kCommonList) {
      covered = piece.list();
      lists_[covered].bytes -= piece.size;
    } else if (merged_.Unmix(records_, piece)) {
      covered = merged_.list();
    }
    if (ref != claimed.first) Unlink(chunks, ref);
  }
  block.size = size;
  block.tag = kLiveTag | list.value_or(covered);
  live_.Insert(chunks, claimed.first);
  return claimed.first;
}

void Heap::Abandon(Place claimed) {
  ChunkRef ref = claimed.first;
  for (uint64_t size = 0; size < claimed.size;) {
    const Chunk piece = chunks()[ref];
    if (piece.list() == kCommonList) {
      MakeCommonHole(ref);
    } else {
      lists_[piece.list()].bytes -= piece.size;
      MakePendingHole(ref, piece.list(), piece.action);
    }
    size += piece.size;
    ref = piece.next;
  }
}

void Heap::Retire(Place claimed) {
  Chunk& hole = chunks()[claimed.first];
  lists_[hole.list()].bytes -= hole.size;
  hole.action = 0;
  MakeCommonHole(claimed.first);
}

void Heap::ClaimFreedBy(FreeListId list, uint64_t timestamp, bool thorough, absl::FunctionRef<void(Place)> claimed) {
  // A scan that passes over n later holes is followed by n / kHolesPerCall calls that look at none.
  constexpr uint64_t kHolesPerCall = 32;
  PendingList& entry = lists_[list];
  if (timestamp < entry.oldest) return;
  if (!thorough && entry.scans_to_skip != 0) {
    --entry.scans_to_skip;
    return;
  }
  const Chunks chunks = this->chunks();
  uint64_t oldest = UINT64_MAX;
  uint64_t later_holes = 0;
  for (const Bins& bins : entry.bins) {
    for (ChunkRef next = bins.First(chunks); next != kNoChunk;) {
      const ChunkRef ref = std::exchange(next, bins.Next(chunks, next));
      if (chunks[ref].action <= timestamp) {
        claimed(Claim({ref, chunks[ref].address, chunks[ref].size}));
      } else {
        oldest = std::min(oldest, chunks[ref].action);
        ++later_holes;
      }
    }
  }
  entry.oldest = oldest;
  entry.scans_to_skip = later_holes / kHolesPerCall;
}

void Heap::AddRegion(uint64_t address, uint64_t size) {
  const Chunks chunks = this->chunks();
  const auto later = std::partition_point(regions_.begin(), regions_.end(),
                                          [&](ChunkRef sentinel) { return chunks[sentinel].address < address; });
  // The one step that can throw comes first.
  ChunkRef& sentinel = *regions_.insert(later, kNoChunk);
  sentinel = records_.New(chunks);
  const ChunkRef hole = records_.New(chunks);
  chunks[sentinel] = {.address = address, .size = size, .prev = hole, .next = hole, .tag = kSentinelTag};
  chunks[hole] = {.address = address, .size = size, .prev = sentinel, .next = sentinel, .tag = kCommonList};
  if (ends_ != nullptr) {
    ends_->gap_start = address;
    ends_->gap_end = address + size;
  }
  BinsOf(chunks[hole]).Insert(chunks, hole);
}

void Heap::AddSmallZone(uint64_t address, uint64_t size, uint64_t below) {
  regions_.reserve(regions_.size() + 1);
  small_start_ = address;
  small_bytes_ = size;
  small_below_ = below;
  AddRegion(address, size);
}

bool Heap::IsIdle(ChunkRef sentinel) const {
  const Chunk& first = chunks()[chunks()[sentinel].next];
  return first.tag == kCommonList && first.next == sentinel && !merged_.HasPending(chunks(), first);
}

void Heap::RemoveIdleRegion(ChunkRef sentinel) {
  const ChunkRef hole = chunks()[sentinel].next;
  BinsOf(chunks()[hole]).Remove(chunks(), hole);
  merged_.Unmix(records_, chunks()[hole]);
  if (ends_ != nullptr) ends_->gap_start = ends_->gap_end = 0;
  if (ZoneAt(chunks()[sentinel].address) == kSmallZone) small_below_ = small_bytes_ = 0;
  records_.Drop(chunks(), hole);
  records_.Drop(chunks(), sentinel);
  std::erase(regions_, sentinel);
}

uint64_t Heap::bookkeeping_bytes() const {
  return record_bytes() + live_.bytes() + lists_.last() * sizeof(PendingList) + regions_.capacity() * sizeof(ChunkRef) +
         (ends_ != nullptr ? sizeof(Ends) : 0);
}

}  // namespace bfc
