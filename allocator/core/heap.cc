#include "allocator/core/heap.h"

#include <utility>

namespace bfc {

bool Heap::ReserveRecords() {
  if (spares_ != kNoChunk && chunks()[spares_].next != kNoChunk) return true;

  // One page of records at a time keeps the pause short.
  constexpr ChunkRef kBatch = 64 * kRefStride;
  constexpr uint32_t kBucketsPerRecord = 4;
  if (end_ref_ > UINT32_MAX - kBatch) return false;
  const ChunkRef end = end_ref_ + kBatch;
  if (!records_.Reserve(uint64_t{end} * 8)) return false;
  if (!live_.GrowTo(chunks(), end / kRefStride * kBucketsPerRecord)) return false;
  for (ChunkRef ref = end - kRefStride; ref >= std::max(end_ref_, kRefStride); ref -= kRefStride) {
    DropRecord(chunks(), ref);
  }
  chunks()[kNoChunk].tag = kSpareTag;
  end_ref_ = end;
  return true;
}

Bins& Heap::BinsOf(const Chunk& hole) {
  if (ends_ == nullptr || hole.tag != kCommonLane || hole.address < ends_->gap_start) return BinsOf(hole.tag);
  return hole.address < ends_->gap_end ? ends_->gap : ends_->upper;
}

void Heap::MakeHole(ChunkRef ref, Lane lane, uint64_t action) {
  const Chunks chunks = this->chunks();
  if (ends_ == nullptr || lane != kCommonLane) return Coalesce(chunks, ref, lane, action);
  Chunk& hole = chunks[ref];
  hole.tag = kCommonLane;
  for (const ChunkRef neighbour : {hole.prev, hole.next}) {
    if (chunks[neighbour].tag != kCommonLane) continue;
    BinsOf(chunks[neighbour]).Remove(chunks, neighbour);
    hole.address = std::min(hole.address, chunks[neighbour].address);
    hole.size += chunks[neighbour].size;
    Unlink(chunks, neighbour);
  }
  if (hole.address <= ends_->gap_end && ends_->gap_start <= hole.end()) {
    ends_->gap_start = hole.address;
    ends_->gap_end = hole.end();
  }
  BinsOf(hole).Insert(chunks, ref);
}

void Heap::Free(ChunkRef& link, Lane lane, uint64_t action) { MakeHole(FreeAndClaim(link).first, lane, action); }

Place Heap::FreeAndClaim(ChunkRef& link) {
  const ChunkRef ref = link;
  LiveMap::Erase(chunks(), link);
  chunks()[ref].tag = kCommonLane | kClaimedTag;
  return {ref, chunks()[ref].address, chunks()[ref].size};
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

ChunkRef Heap::Commit(Place claimed, Lane lane) {
  const Chunks chunks = this->chunks();
  Chunk& block = chunks[claimed.first];
  uint64_t size = 0;
  for (ChunkRef ref = claimed.first; size < claimed.size; ref = block.next) {
    const Chunk& piece = chunks[ref];
    size += piece.size;
    if (piece.lane() != kCommonLane) lanes_[piece.lane() - 1]->bytes -= piece.size;
    if (ref != claimed.first) Unlink(chunks, ref);
  }
  block.size = size;
  block.tag = kLiveTag | lane;
  live_.Insert(chunks, claimed.first);
  return claimed.first;
}

void Heap::Unclaim(ChunkRef ref, Lane lane) {
  const Chunk& piece = chunks()[ref];
  if (piece.lane() != kCommonLane) lanes_[piece.lane() - 1]->bytes -= piece.size;
  MakeHole(ref, lane, piece.action);
}

void Heap::Abandon(Place claimed) {
  ChunkRef ref = claimed.first;
  for (uint64_t size = 0; size < claimed.size;) {
    const Chunk piece = chunks()[ref];
    Unclaim(ref, piece.lane());
    size += piece.size;
    ref = piece.next;
  }
}

void Heap::Retire(Place claimed) { Unclaim(claimed.first, kCommonLane); }

void Heap::AddRegion(uint64_t address, uint64_t size) {
  const Chunks chunks = this->chunks();
  const auto later = std::partition_point(regions_.begin(), regions_.end(),
                                          [&](ChunkRef edge) { return chunks[edge].address < address; });
  // The one step that can throw comes first.
  ChunkRef& edge = *regions_.insert(later, kNoChunk);
  edge = NewRecord(chunks);
  const ChunkRef hole = NewRecord(chunks);
  chunks[edge] = {.address = address, .size = size, .prev = hole, .next = hole, .tag = kEdgeTag};
  chunks[hole] = {.address = address, .size = size, .prev = edge, .next = edge, .tag = kCommonLane};
  if (ends_ != nullptr) {
    ends_->gap_start = address;
    ends_->gap_end = address + size;
  }
  BinsOf(chunks[hole]).Insert(chunks, hole);
}

bool Heap::IsIdle(ChunkRef edge) const {
  const Chunk& first = chunks()[chunks()[edge].next];
  return first.tag == kCommonLane && first.next == edge;
}

void Heap::RemoveIdleRegion(ChunkRef edge) {
  const ChunkRef hole = chunks()[edge].next;
  BinsOf(chunks()[hole]).Remove(chunks(), hole);
  if (ends_ != nullptr) ends_->gap_start = ends_->gap_end = 0;
  DropRecord(chunks(), hole);
  DropRecord(chunks(), edge);
  std::erase(regions_, edge);
}

void Heap::OpenLane(Lane lane) {
  while (lanes_.size() < lane) lanes_.push_back(std::make_unique<PendingLane>());
}

uint64_t Heap::pending_bytes() const {
  uint64_t bytes = 0;
  for (const auto& lane : lanes_) bytes += lane->bytes;
  return bytes;
}

ChunkRef Heap::FindContaining(uint64_t address) const {
  for (const ChunkRef edge : regions_) {
    if (address - chunks()[edge].address >= chunks()[edge].size) continue;
    ChunkRef ref = chunks()[edge].next;
    while (chunks()[ref].end() <= address) ref = chunks()[ref].next;
    return ref;
  }
  return kNoChunk;
}

uint64_t Heap::bookkeeping_bytes() const {
  return record_bytes() + live_.bytes() + lanes_.size() * sizeof(PendingLane) + regions_.capacity() * sizeof(ChunkRef) +
         (ends_ != nullptr ? sizeof(Ends) : 0);
}

}  // namespace bfc
