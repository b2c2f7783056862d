// The holes of one list and zone, ordered by (size, address).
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
    const uint64_t bin = BinOf(size);
    const ChunkRef root = roots_[bin];
    if (__builtin_expect_with_probability(root == kNoChunk, 1, 0.67)) return FirstAbove(chunks, bin);
    // Programs ask for the same sizes again and again, so the bin's first hole is often the answer.
    if (ABSL_PREDICT_TRUE(chunks[root].size >= size && chunks[root].hole.left == kNoChunk)) return root;
    ChunkRef best = kNoChunk;
    for (ChunkRef ref = root; ref != kNoChunk;) {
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
    chunks[ref].hole = {};
    Link(chunks, ref, BinOf(chunks[ref].size));
  }

  // The hole's size and address may have changed since it was inserted.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Remove(Chunks chunks, ChunkRef ref) {
    const Chunk::Hole& hole = chunks[ref].hole;
    if (ABSL_PREDICT_TRUE(IsAlone(hole))) {
      Empty(hole.bin);
    } else {
      RemoveFromTree(chunks, ref);
    }
  }

  // Restores the order after the hole's size has changed.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Resized(Chunks chunks, ChunkRef ref) {
    const Chunk& chunk = chunks[ref];
    const uint64_t bin = BinOf(chunk.size);
    if (ABSL_PREDICT_FALSE(!IsAlone(chunk.hole))) return Move(chunks, ref, bin);
    if (ABSL_PREDICT_FALSE(bin == chunk.hole.bin)) return;
    Empty(chunk.hole.bin);
    Link(chunks, ref, bin);
  }

  // Walks in order. Each gives kNoChunk past the end.
  ChunkRef First(Chunks chunks) const { return BestFit(chunks, kUnit); }
  // The first hole that does not come before one of this size and address, which need not exist.
  ChunkRef LowerBound(Chunks chunks, uint64_t size, uint64_t address) const;
  ChunkRef Next(Chunks chunks, ChunkRef ref) const;
  ChunkRef Last(Chunks chunks) const;
  ChunkRef Previous(Chunks chunks, ChunkRef ref) const;

  // Returns the number of holes, or -1 if the bitmaps or trees are wrong or a hole is not of `list`.
  int64_t Check(Chunks chunks, FreeListId list) const;

 private:
  static constexpr int kMantissaBits = 5;
  static constexpr uint32_t kWords = (std::bit_width(kMaxBytes / kUnit) << kMantissaBits) / 64 + 1;

  static constexpr uint8_t kLongestChain = 8;

  // The number of leading zeros or, on an x86 that lacks LZCNT and so runs it as BSR, that number ^ 63.
  // GCC would use BSR itself, which is several times slower on AMD, and every call waits for the result.
  ABSL_ATTRIBUTE_ALWAYS_INLINE static uint64_t RawLeadingZeros(uint64_t value) {
#if defined(__x86_64__)
    uint64_t zeros;
    asm("lzcntq %1, %0" : "=r"(zeros) : "r"(value) : "cc");
    return zeros;
#else
    return std::countl_zero(value);
#endif
  }

  // Like a float: the size's exponent, and then the bits that follow its leading one. kUnit is in bin 0.
  ABSL_ATTRIBUTE_ALWAYS_INLINE uint64_t BinOf(uint64_t size) const {
    constexpr uint64_t kMostZeros = std::countl_zero(kUnit);
    uint64_t zeros = RawLeadingZeros(size);
    if (ABSL_PREDICT_FALSE(lacks_lzcnt_)) {
      zeros ^= 63;
      asm volatile("");  // Keeps this a branch, which the result then need not wait for.
    }
    // The leading one stays in, and adds one to the exponent.
    return (size << zeros >> (63 - kMantissaBits)) + ((kMostZeros - 1 - zeros) << kMantissaBits);
  }

  static bool IsAlone(const Chunk::Hole& hole) { return (hole.left | hole.right | hole.parent) == kNoChunk; }

  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef FirstAbove(Chunks chunks, uint64_t bin) const {
    uint64_t word = bin / 64;
    uint64_t bits = occupied_[word] & (~uint64_t{1} << bin % 64);
    while (bits == 0) {
      const uint64_t words = occupied_words_ & (~uint64_t{1} << word);
      if (words == 0) return kNoChunk;
      word = static_cast<uint32_t>(__builtin_ctzll(words));
      bits = occupied_[word];
      if (ABSL_PREDICT_FALSE(bits == 0)) occupied_words_ ^= uint64_t{1} << word;
    }
    ChunkRef ref = roots_[word * 64 + static_cast<uint32_t>(__builtin_ctzll(bits))];
    while (ABSL_PREDICT_FALSE(chunks[ref].hole.left != kNoChunk)) ref = chunks[ref].hole.left;
    return ref;
  }

  // Sets bit `bit % 64`. On x86 that is one instruction, where GCC takes four to build and apply a mask.
  ABSL_ATTRIBUTE_ALWAYS_INLINE static void SetBit(uint64_t& word, uint64_t bit) {
#if defined(__x86_64__)
    asm("btsq %1, %0" : "+r"(word) : "r"(bit) : "cc");
#else
    word |= uint64_t{1} << bit % 64;
#endif
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE static void ClearBit(uint64_t& word, uint64_t bit) {
#if defined(__x86_64__)
    asm("btrq %1, %0" : "+r"(word) : "r"(bit) : "cc");
#else
    word &= ~(uint64_t{1} << bit % 64);
#endif
  }

  // The hole's links are clear.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Link(Chunks chunks, ChunkRef ref, uint64_t bin) {
    chunks[ref].hole.bin = bin;
    if (ABSL_PREDICT_FALSE(roots_[bin] != kNoChunk)) return InsertIntoTree(chunks, ref);
    roots_[bin] = ref;
    SetBit(occupied_[bin / 64], bin);
    SetBit(occupied_words_, bin / 64);
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void Empty(uint64_t bin) {
    roots_[bin] = kNoChunk;
    ClearBit(occupied_[bin / 64], bin);
  }

  // Takes a hole out of a bin that has others, and puts it in `bin`.
  void Move(Chunks chunks, ChunkRef ref, uint32_t bin);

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

  bool lacks_lzcnt_ = RawLeadingZeros(1) == 0;
  mutable uint64_t occupied_words_ = 0;         // Bit w: occupied_[w] may be other than 0. Searches clear it.
  std::array<uint64_t, kWords> occupied_ = {};  // Bit b: roots_[b] is not kNoChunk.
  std::array<ChunkRef, kWords * 64> roots_ = {};
  // A chain's links, or kLongestChain for a treap. A treap that is down to one hole is a chain again.
  std::array<uint8_t, kWords * 64> links_ = {};
  uint64_t address_flip_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_BINS_H_
