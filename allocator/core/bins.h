// The holes of one lane and zone, ordered by (size, address).
//
// There are 32 bins per doubling of size, under two levels of occupancy bitmaps. Most bins hold one
// hole or none, and those cases are inline. A fuller bin is a search tree: a chain of right links
// while it has few holes, and then a treap, so that it stays logarithmic when 100,000 holes share
// it. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_BINS_H_
#define BFC_ALLOCATOR_CORE_BINS_H_

#include <array>
#include <bit>
#include <cstdint>

#include "absl/base/attributes.h"
#include "absl/base/optimization.h"
#include "allocator/core/chunk.h"

namespace bfc {

class Bins {
 public:
  Bins() = default;
  // With `highest_first`, holes of one size are ordered by falling address.
  explicit Bins(bool highest_first) : address_flip_(highest_first ? UINT64_MAX : 0) {}

  // The smallest hole of at least `size`, lowest address first.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef BestFit(Chunks chunks, uint64_t size) const {
    const uint32_t bin = BinOf(size);
    ChunkRef best = kNoChunk;
    for (ChunkRef ref = roots_[bin]; ref != kNoChunk;) {
      const Chunk& chunk = chunks[ref];
      if (chunk.size >= size) {
        best = ref;
        ref = chunk.hole.left;
      } else {
        ref = chunk.hole.right;
      }
    }
    return best != kNoChunk ? best : FirstAbove(chunks, bin);
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void Insert(Chunks chunks, ChunkRef ref) {
    InsertInto(chunks, ref, BinOf(chunks[ref].size));
  }

  // The hole's size and address may have changed since it was inserted.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Remove(Chunks chunks, ChunkRef ref) {
    const Chunk::Hole& hole = chunks[ref].hole;
    if (IsAlone(hole)) {
      Empty(hole.bin);
    } else {
      RemoveFromTree(chunks, ref);
    }
  }

  // Restores the order after the hole's size has changed.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Resized(Chunks chunks, ChunkRef ref) {
    const Chunk& chunk = chunks[ref];
    const uint32_t bin = BinOf(chunk.size);
    if (!IsAlone(chunk.hole)) {
      RemoveFromTree(chunks, ref);
    } else if (bin == chunk.hole.bin) {
      return;
    } else {
      Empty(chunk.hole.bin);
    }
    InsertInto(chunks, ref, bin);
  }

  // Walks in order. Each gives kNoChunk past the end.
  ChunkRef First(Chunks chunks) const { return BestFit(chunks, kUnit); }
  // The first hole that does not come before one of this size and address, which need not exist.
  ChunkRef LowerBound(Chunks chunks, uint64_t size, uint64_t address) const;
  ChunkRef Next(Chunks chunks, ChunkRef ref) const;
  ChunkRef Last(Chunks chunks) const;
  ChunkRef Previous(Chunks chunks, ChunkRef ref) const;

  // Returns the number of holes, or -1 if the bitmaps or trees are wrong or a hole is not of `lane`.
  int64_t Check(Chunks chunks, Lane lane) const;

 private:
  static constexpr int kMantissaBits = 5;
  static constexpr uint32_t kWords = (std::bit_width(kMaxBytes / kUnit) << kMantissaBits) / 64 + 1;

  static constexpr uint8_t kLongestChain = 8;

  // A double's exponent and leading mantissa bits are the bin, in fewer cycles than counting zeros.
  static uint32_t BinOf(uint64_t size) {
    constexpr int kShift = 52 - kMantissaBits;
    constexpr uint64_t kFirst = std::bit_cast<uint64_t>(static_cast<double>(kUnit)) >> kShift;
    return (std::bit_cast<uint64_t>(static_cast<double>(static_cast<int64_t>(size))) >> kShift) - kFirst;
  }

  static bool IsAlone(const Chunk::Hole& hole) { return (hole.left | hole.right | hole.parent) == kNoChunk; }

  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef FirstAbove(Chunks chunks, uint32_t bin) const {
    uint32_t word = bin / 64;
    uint64_t bits = occupied_[word] & (~uint64_t{1} << bin % 64);
    while (bits == 0) {
      const uint64_t words = occupied_words_ & (~uint64_t{1} << word);
      if (words == 0) return kNoChunk;
      word = __builtin_ctzll(words);
      bits = occupied_[word];
      if (ABSL_PREDICT_FALSE(bits == 0)) occupied_words_ ^= uint64_t{1} << word;
    }
    ChunkRef ref = roots_[word * 64 + __builtin_ctzll(bits)];
    while (chunks[ref].hole.left != kNoChunk) ref = chunks[ref].hole.left;
    return ref;
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void InsertInto(Chunks chunks, ChunkRef ref, uint32_t bin) {
    chunks[ref].hole = {kNoChunk, kNoChunk, kNoChunk, bin};
    if (roots_[bin] != kNoChunk) return InsertIntoTree(chunks, ref);
    roots_[bin] = ref;
    occupied_[bin / 64] |= uint64_t{1} << bin % 64;
    occupied_words_ |= uint64_t{1} << bin / 64;
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void Empty(uint32_t bin) {
    roots_[bin] = kNoChunk;
    occupied_[bin / 64] ^= uint64_t{1} << bin % 64;
  }

  // The bin has, and keeps, another hole.
  void InsertIntoTree(Chunks chunks, ChunkRef ref);
  void RemoveFromTree(Chunks chunks, ChunkRef ref);
  void InsertIntoTreap(Chunks chunks, ChunkRef ref);
  void RemoveFromTreap(Chunks chunks, ChunkRef ref);
  void MakeTreap(Chunks chunks, ChunkRef newcomer);
  bool Precedes(const Chunk& a, const Chunk& b) const;
  ChunkRef& LinkTo(Chunks chunks, ChunkRef ref);
  void RotateUp(Chunks chunks, ChunkRef ref);
  ChunkRef LastBelow(Chunks chunks, uint32_t bin) const;

  mutable uint64_t occupied_words_ = 0;         // Bit w: occupied_[w] may be other than 0. Searches clear it.
  std::array<uint64_t, kWords> occupied_ = {};  // Bit b: roots_[b] is not kNoChunk.
  std::array<ChunkRef, kWords * 64> roots_ = {};
  // A chain's links, or kLongestChain for a treap. A treap that is down to one hole is a chain again.
  std::array<uint8_t, kWords * 64> links_ = {};
  uint64_t address_flip_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_BINS_H_
