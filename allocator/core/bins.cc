#include "allocator/core/bins.h"

#include <utility>

#include "absl/base/macros.h"

namespace bfc {
namespace {

// In a treap, a parent's priority is never below its child's. Priorities only have to look random, so hashing the ref
// saves storing one in the record.
uint32_t Priority(ChunkRef ref) {
  const uint64_t mixed = ref * uint64_t{0x9e3779b97f4a7c15};
  return ((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93) >> 32;
}

using Side = ChunkRef Chunk::Hole::*;

ChunkRef Furthest(Chunks chunks, ChunkRef ref, Side side) {
  while (chunks[ref].hole.*side != kNoChunk) ref = chunks[ref].hole.*side;
  return ref;
}

// The next hole of the same tree in the direction of `ahead`.
ChunkRef Step(Chunks chunks, ChunkRef ref, Side ahead, Side behind) {
  if (const ChunkRef child = chunks[ref].hole.*ahead) return Furthest(chunks, child, behind);
  ChunkRef parent = chunks[ref].hole.parent;
  while (parent != kNoChunk && chunks[parent].hole.*ahead == ref) {
    ref = parent;
    parent = chunks[ref].hole.parent;
  }
  return parent;
}

}  // namespace

inline bool Bins::Precedes(const Chunk& a, const Chunk& b) const {
  return a.size != b.size ? a.size < b.size : (a.address ^ address_flip_) < (b.address ^ address_flip_);
}

inline ChunkRef& Bins::LinkTo(MutableChunks chunks, ChunkRef ref) {
  const Chunk::Hole& hole = chunks[ref].hole;
  if (hole.parent == kNoChunk) return roots_[hole.bin];
  Chunk::Hole& parent = chunks[hole.parent].hole;
  return parent.left == ref ? parent.left : parent.right;
}

// Here and below, a child that may be kNoChunk has its parent set without a test. Nothing reads that record's parent.
inline void Bins::RotateUp(MutableChunks chunks, ChunkRef ref) {
  Chunk::Hole& hole = chunks[ref].hole;
  const ChunkRef parent_ref = hole.parent;
  Chunk::Hole& parent = chunks[parent_ref].hole;
  LinkTo(chunks, parent_ref) = ref;
  const bool is_left = parent.left == ref;
  ChunkRef& inner = is_left ? hole.right : hole.left;
  (is_left ? parent.left : parent.right) = inner;
  chunks[inner].hole.parent = parent_ref;
  inner = parent_ref;
  hole.parent = parent.parent;
  parent.parent = ref;
}

void Bins::InsertIntoTree(MutableChunks chunks, ChunkRef ref) {
  Chunk& chunk = chunks[ref];
  uint8_t& links = chain_links_[chunk.hole.bin];
  if (ABSL_PREDICT_FALSE(links >= kLongestChain - 1)) {
    return links == kLongestChain ? InsertIntoTreap(chunks, ref) : MakeTreap(chunks, ref);
  }
  ++links;
  ChunkRef* link = &roots_[chunk.hole.bin];
  ChunkRef before = kNoChunk;
  ChunkRef after = *link;
  while (Precedes(chunks[after], chunk)) {
    before = after;
    link = &chunks[before].hole.right;
    after = *link;
    if (after == kNoChunk) break;
  }
  *link = ref;
  chunk.hole.parent = before;
  chunk.hole.right = after;
  chunks[after].hole.parent = ref;
}

void Bins::RemoveFromTree(MutableChunks chunks, ChunkRef ref) {
  const Chunk::Hole hole = chunks[ref].hole;
  if (ABSL_PREDICT_FALSE(chain_links_[hole.bin] == kLongestChain)) return RemoveFromTreap(chunks, ref);
  --chain_links_[hole.bin];
  (hole.parent == kNoChunk ? roots_[hole.bin] : chunks[hole.parent].hole.right) = hole.right;
  chunks[hole.right].hole.parent = hole.parent;
}

void Bins::MoveToBin(MutableChunks chunks, ChunkRef ref, uint32_t bin) {
  RemoveFromTree(chunks, ref);
  chunks[ref].hole = {};
  Link(chunks, ref, bin);
}

ABSL_ATTRIBUTE_NOINLINE void Bins::MakeTreap(MutableChunks chunks, ChunkRef newcomer) {
  const uint32_t bin = chunks[newcomer].hole.bin;
  chain_links_[bin] = kLongestChain;
  for (ChunkRef ref = std::exchange(roots_[bin], newcomer); ref != kNoChunk;) {
    const ChunkRef next = chunks[ref].hole.right;
    chunks[ref].hole.right = kNoChunk;
    InsertIntoTreap(chunks, std::exchange(ref, next));
  }
}

ABSL_ATTRIBUTE_NOINLINE void Bins::InsertIntoTreap(MutableChunks chunks, ChunkRef ref) {
  Chunk& chunk = chunks[ref];
  ChunkRef* link = &roots_[chunk.hole.bin];
  ChunkRef parent;
  do {
    parent = *link;
    Chunk& other = chunks[parent];
    link = Precedes(chunk, other) ? &other.hole.left : &other.hole.right;
  } while (*link != kNoChunk);
  *link = ref;
  chunk.hole.parent = parent;

  const uint32_t priority = Priority(ref);
  while (chunk.hole.parent != kNoChunk && Priority(chunk.hole.parent) < priority) RotateUp(chunks, ref);
}

ABSL_ATTRIBUTE_NOINLINE void Bins::RemoveFromTreap(MutableChunks chunks, ChunkRef ref) {
  const Chunk::Hole& hole = chunks[ref].hole;
  while (hole.left != kNoChunk && hole.right != kNoChunk) {
    RotateUp(chunks, Priority(hole.left) > Priority(hole.right) ? hole.left : hole.right);
  }
  const ChunkRef child = hole.left | hole.right;
  LinkTo(chunks, ref) = child;
  chunks[child].hole.parent = hole.parent;
  if (IsAlone(chunks[roots_[hole.bin]].hole)) chain_links_[hole.bin] = 0;
}

ChunkRef Bins::LastBelowBin(Chunks chunks, uint32_t bin) const {
  for (int word = static_cast<int>(bin / 64); word >= 0; --word) {
    uint64_t bits = occupied_[word];
    if (word == static_cast<int>(bin / 64)) bits &= (uint64_t{1} << bin % 64) - 1;
    if (bits != 0) return Furthest(chunks, roots_[word * 64 + std::bit_width(bits) - 1], &Chunk::Hole::right);
  }
  return kNoChunk;
}

ChunkRef Bins::LowerBound(Chunks chunks, uint64_t size, uint64_t address) const {
  const Chunk key = {.address = address, .size = size};
  ChunkRef found = kNoChunk;
  for (ChunkRef ref = roots_[BinOf(size)]; ref != kNoChunk;) {
    const bool is_before = Precedes(chunks[ref], key);
    if (!is_before) found = ref;
    ref = is_before ? chunks[ref].hole.right : chunks[ref].hole.left;
  }
  return found != kNoChunk ? found : FirstAboveBin(chunks, BinOf(size));
}

ChunkRef Bins::Next(Chunks chunks, ChunkRef ref) const {
  ABSL_ASSERT(ref != kNoChunk);
  const ChunkRef next = Step(chunks, ref, &Chunk::Hole::right, &Chunk::Hole::left);
  return next != kNoChunk ? next : FirstAboveBin(chunks, chunks[ref].hole.bin);
}

ChunkRef Bins::Last(Chunks chunks) const { return LastBelowBin(chunks, BinOf(kMaxBytes) + 1); }

ChunkRef Bins::Previous(Chunks chunks, ChunkRef ref) const {
  ABSL_ASSERT(ref != kNoChunk);
  const ChunkRef previous = Step(chunks, ref, &Chunk::Hole::left, &Chunk::Hole::right);
  return previous != kNoChunk ? previous : LastBelowBin(chunks, chunks[ref].hole.bin);
}

int64_t Bins::Check(Chunks chunks, FreeListId list) const {
  for (uint32_t word = 0; word < kWords; ++word) {
    uint64_t bits = 0;
    for (uint32_t bit = 0; bit < 64; ++bit) bits |= static_cast<uint64_t>(roots_[word * 64 + bit] != kNoChunk) << bit;
    if (bits != occupied_[word] || (bits != 0 && (occupied_words_ >> word & 1) == 0)) return -1;
  }
  int64_t count = 0;
  uint32_t place_in_bin = 0;
  for (ChunkRef last = kNoChunk, ref = First(chunks); ref != kNoChunk; last = ref, ref = Next(chunks, ref), ++count) {
    const Chunk& chunk = chunks[ref];
    if (chunk.tag != list || chunk.hole.bin != BinOf(chunk.size)) return -1;
    if (last != kNoChunk && !Precedes(chunks[last], chunk)) return -1;
    if ((chunk.hole.parent == kNoChunk) != (roots_[chunk.hole.bin] == ref)) return -1;
    const uint8_t links = chain_links_[chunk.hole.bin];
    const bool is_treap = links == kLongestChain;
    place_in_bin = last != kNoChunk && chunks[last].hole.bin == chunk.hole.bin ? place_in_bin + 1 : 0;
    if (is_treap ? IsAlone(chunk.hole)
                 : chunk.hole.left != kNoChunk || (chunk.hole.right == kNoChunk) != (place_in_bin == links)) {
      return -1;
    }
    for (const ChunkRef child : {chunk.hole.left, chunk.hole.right}) {
      if (child == kNoChunk) continue;
      const Chunk::Hole& below = chunks[child].hole;
      if (below.parent != ref || below.bin != chunk.hole.bin || (is_treap && Priority(child) > Priority(ref)))
        return -1;
    }
  }
  return count;
}

}  // namespace bfc
