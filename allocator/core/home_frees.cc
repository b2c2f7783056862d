#include "allocator/core/home_frees.h"

#include <algorithm>
#include <utility>

namespace bfc {
namespace {

ChunkRef& After(Chunks chunks, ChunkRef span) { return chunks[span].hole.right; }

// Needs a hole that has a span.
ChunkRef FirstSpan(Chunks chunks, const Chunk& hole) { return After(chunks, hole.last_span); }

void PushBack(Chunks chunks, Chunk& hole, ChunkRef span) {
  if (hole.last_span == kNoChunk) {
    After(chunks, span) = span;
    hole.spans_from = chunks[span].address;
  } else {
    After(chunks, span) = std::exchange(After(chunks, hole.last_span), span);
  }
  hole.last_span = span;
}

ChunkRef PopFront(Chunks chunks, Chunk& hole) {
  const ChunkRef first = FirstSpan(chunks, hole);
  if (first == hole.last_span) {
    HomeFrees::ClearSpans(hole);
  } else {
    After(chunks, hole.last_span) = After(chunks, first);
    hole.spans_from = chunks[After(chunks, first)].address;
  }
  return first;
}

}  // namespace

void HomeFrees::Settle(RecordTable& records, Lane lane, uint64_t now) {
  if (newest_span_ != kNoChunk) records.DropList(records.chunks(), newest_span_, oldest_span_);
  newest_span_ = oldest_span_ = kNoChunk;
  ++skew_;
  settled_ = lane == kCommonLane ? UINT64_MAX : now + skew_;
  bytes_ = 0;
  latest_ = 0;
  lane_ = lane;
}

ChunkRef HomeFrees::NewSpan(RecordTable& records, Part part) {
  const Chunks chunks = records.chunks();
  const ChunkRef ref = records.New(chunks);
  chunks[ref] = {.address = part.address, .size = part.size, .next = newest_span_, .tag = kSpareTag};
  chunks[ref].action = part.date;
  (newest_span_ == kNoChunk ? oldest_span_ : chunks[newest_span_].prev) = ref;
  return newest_span_ = ref;
}

void HomeFrees::DropSpan(RecordTable& records, ChunkRef ref) {
  const Chunks chunks = records.chunks();
  const Chunk& span = chunks[ref];
  (span.prev == kNoChunk ? newest_span_ : chunks[span.prev].next) = span.next;
  (span.next == kNoChunk ? oldest_span_ : chunks[span.next].prev) = span.prev;
  records.Drop(chunks, ref);
}

void HomeFrees::ForEachPart(Chunks chunks, const Chunk& hole, absl::FunctionRef<bool(Part)> visit) const {
  if (!IsMixed(hole)) {
    visit({hole.address, hole.size, 0});
    return;
  }
  const uint64_t date = hole.action - skew_;
  uint64_t cursor = hole.address;
  for (ChunkRef ref = hole.last_span; ref != kNoChunk;) {
    ref = After(chunks, ref);
    const Chunk& span = chunks[ref];
    if (cursor < span.address && !visit({cursor, span.address - cursor, date})) return;
    if (!visit({span.address, span.size, span.action})) return;
    cursor = span.end();
    if (ref == hole.last_span) break;
  }
  if (cursor < hole.end()) visit({cursor, hole.end() - cursor, date});
}

bool HomeFrees::HasPending(Chunks chunks, const Chunk& hole) const {
  bool found = false;
  ForEachPart(chunks, hole, [&found](Part part) {
    found = part.date != 0;
    return !found;
  });
  return found;
}

void HomeFrees::MarkAsSpan(RecordTable& records, Chunk& hole, uint64_t date) {
  hole.action = settled_ + 1;
  ClearSpans(hole);
  PushBack(records.chunks(), hole, NewSpan(records, {hole.address, hole.size, date}));
  if (date != 0) bytes_ += hole.size;
  latest_ = std::max(latest_, date);
}

void HomeFrees::Join(RecordTable& records, Chunk& hole, Chunk& neighbour) {
  if (!IsMixed(hole) && !IsMixed(neighbour)) return;
  if (!IsMixed(hole)) MarkAsSpan(records, hole, 0);
  if (!IsMixed(neighbour)) MarkAsSpan(records, neighbour, 0);

  const Chunks chunks = records.chunks();
  Chunk& low = hole.address < neighbour.address ? hole : neighbour;
  Chunk& high = hole.address < neighbour.address ? neighbour : hole;
  if (low.last_span != kNoChunk && high.last_span != kNoChunk) {
    Chunk& last = chunks[low.last_span];
    const Chunk& first = chunks[FirstSpan(chunks, high)];
    if (last.end() == first.address && last.action == first.action) {
      last.size += first.size;
      DropSpan(records, PopFront(chunks, high));
    }
  }
  if (low.last_span != kNoChunk && high.last_span != kNoChunk) {
    std::swap(After(chunks, low.last_span), After(chunks, high.last_span));
  }
  hole.last_span = high.last_span != kNoChunk ? high.last_span : low.last_span;
  hole.spans_from = std::min(low.spans_from, high.spans_from);
  hole.action = std::max(low.action, high.action);
}

void HomeFrees::Split(RecordTable& records, Chunk& front, Chunk& rest) {
  if (!IsMixed(rest)) return;
  const Chunks chunks = records.chunks();
  ClearSpans(front);
  while (rest.spans_from < rest.address) {
    Chunk& span = chunks[FirstSpan(chunks, rest)];
    if (span.end() <= rest.address) {
      PushBack(chunks, front, PopFront(chunks, rest));
      continue;
    }
    const uint64_t cut = rest.address - span.address;
    PushBack(chunks, front, NewSpan(records, {span.address, cut, span.action}));
    span.address += cut;
    span.size -= cut;
    rest.spans_from = span.address;
  }
}

bool HomeFrees::Unmix(RecordTable& records, Chunk& hole) {
  if (!IsMixed(hole)) return false;
  const Chunks chunks = records.chunks();
  uint64_t pending = hole.size;
  while (hole.last_span != kNoChunk) {
    const ChunkRef span = PopFront(chunks, hole);
    if (chunks[span].action == 0) pending -= chunks[span].size;
    DropSpan(records, span);
  }
  hole.action = 0;
  bytes_ -= pending;
  return pending != 0;
}

bool HomeFrees::Recount(Chunks chunks, const Chunk& hole, uint64_t& spans, uint64_t& bytes) const {
  uint64_t cursor = hole.address;
  for (ChunkRef ref = hole.last_span; ref != kNoChunk;) {
    ref = After(chunks, ref);
    const Chunk& span = chunks[ref];
    if (span.tag != kSpareTag || span.size == 0 || span.address < cursor || span.end() > hole.end()) return false;
    cursor = span.end();
    ++spans;
    if (ref == hole.last_span) break;
  }
  bool is_dated = true;
  ForEachPart(chunks, hole, [&](Part part) {
    if (part.date != 0) bytes += part.size;
    is_dated = part.date <= latest_;
    return is_dated;
  });
  return is_dated &&
         hole.spans_from == (hole.last_span == kNoChunk ? UINT64_MAX : chunks[FirstSpan(chunks, hole)].address);
}

}  // namespace bfc
