// The holes of one free list and zone, in the order of best fit: by size, and then by address.
//
// Each doubling of size is divided into 32 bins, and two levels of bitmaps find the next bin that is occupied. Most
// bins hold one hole or none, and those cases are inline. A fuller bin is a binary search tree, linked through
// Chunk::hole, in one of two shapes:
//  - with up to 8 holes it is a chain, which is a sorted list of right links;
//  - with more it is a treap, so that it stays logarithmic when 100,000 holes share one size.
// Searches treat both alike. Only insertion and removal tell them apart.
//
// Invariant: each hole is in the bin for its size, and in order there. Whoever changes a hole's size must call Resized
// or Remove before the next search.
//
// Not thread-safe, even for const calls, because a search tidies the upper bitmap.
#ifndef BFC_ALLOCATOR_CORE_BINS_H_
#define BFC_ALLOCATOR_CORE_BINS_H_

#include <array>
#include <bit>
#include <cstdint>

#include "absl/base/attributes.h"
#include "absl/base/macros.h"
#include "absl/base/optimization.h"
#include "allocator/core/chunk.h"

namespace bfc {

class Bins {
 public:
  Bins() = default;
  // With `highest_first`, holes of one size are ordered by falling address.
  explicit Bins(bool highest_first) : address_flip_(highest_first ? UINT64_MAX : 0) {}

  // The first hole of at least `size`, or kNoChunk.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef BestFit(Chunks chunks, uint64_t size) const {
    const uint64_t bin = BinOf(size);
    const ChunkRef root = roots_[bin];
    if (__builtin_expect_with_probability(root == kNoChunk, 1, 0.67)) return FirstAboveBin(chunks, bin);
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
    return best != kNoChunk ? best : FirstAboveBin(chunks, bin);
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void Insert(MutableChunks chunks, ChunkRef ref) {
    ABSL_ASSERT(chunks[ref].is_hole());
    chunks[ref].hole = {};
    Link(chunks, ref, BinOf(chunks[ref].size));
  }

  // Reads only the hole's links, so its size, address and tag may have changed since it was inserted.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Remove(MutableChunks chunks, ChunkRef ref) {
    const Chunk::Hole& hole = chunks[ref].hole;
    ABSL_ASSERT(MayContain(chunks, ref));
    if (ABSL_PREDICT_TRUE(IsAlone(hole))) {
      MarkEmpty(hole.bin);
    } else {
      RemoveFromTree(chunks, ref);
    }
  }

  // Restores the order after the hole's size has changed. That costs nothing for a hole that is alone in its bin and
  // still belongs there, as a large one does when a small block is cut from it.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Resized(MutableChunks chunks, ChunkRef ref) {
    const Chunk& chunk = chunks[ref];
    ABSL_ASSERT(MayContain(chunks, ref));
    const uint64_t bin = BinOf(chunk.size);
    if (ABSL_PREDICT_FALSE(!IsAlone(chunk.hole))) return MoveToBin(chunks, ref, bin);
    if (ABSL_PREDICT_FALSE(bin == chunk.hole.bin)) return;
    MarkEmpty(chunk.hole.bin);
    Link(chunks, ref, bin);
  }

  // These walk the holes in order. Each returns kNoChunk if there is no such hole.
  ChunkRef First(Chunks chunks) const { return BestFit(chunks, kUnit); }
  // The first hole that does not come before one of this size and address, which need not exist.
  ChunkRef LowerBound(Chunks chunks, uint64_t size, uint64_t address) const;
  ChunkRef Next(Chunks chunks, ChunkRef ref) const;
  ChunkRef Last(Chunks chunks) const;
  ChunkRef Previous(Chunks chunks, ChunkRef ref) const;

  // For validation. Returns the number of holes, or -1 if a bitmap or a tree is wrong or a hole is not of `list`.
  int64_t Check(Chunks chunks, FreeListId list) const;

 private:
  static constexpr int kMantissaBits = 5;
  static constexpr uint32_t kWords = (std::bit_width(kMaxBytes / kUnit) << kMantissaBits) / 64 + 1;

  static constexpr uint8_t kLongestChain = 8;

  // The number of leading zeros. An x86 that lacks LZCNT runs the same bytes as BSR, which gives that number ^ 63, and
  // BinOf corrects for it. Left to itself, GCC would always use BSR. That is several times slower on AMD, and every
  // allocation and free waits for the result.
  ABSL_ATTRIBUTE_ALWAYS_INLINE static uint64_t RawLeadingZeros(uint64_t value) {
#if defined(__x86_64__)
    uint64_t zeros;
    asm("lzcntq %1, %0" : "=r"(zeros) : "r"(value) : "cc");
    return zeros;
#else
    return std::countl_zero(value);
#endif
  }

  // A bin's number is built like a float: the size's exponent, and then the kMantissaBits that follow its leading one.
  // So larger sizes never have lower bins. kUnit is in bin 0.
  ABSL_ATTRIBUTE_ALWAYS_INLINE uint64_t BinOf(uint64_t size) const {
    ABSL_ASSERT(IsValidSize(size));
    constexpr uint64_t kMostZeros = std::countl_zero(kUnit);
    uint64_t zeros = RawLeadingZeros(size);
    if (ABSL_PREDICT_FALSE(lacks_lzcnt_)) {
      zeros ^= 63;
      asm volatile("");  // Keeps this a predicted branch. A conditional move would delay the result.
    }
    // The first term still has the leading one, which adds one to the exponent. The second term allows for that.
    return (size << zeros >> (63 - kMantissaBits)) + ((kMostZeros - 1 - zeros) << kMantissaBits);
  }

  static bool IsAlone(const Chunk::Hole& hole) { return (hole.left | hole.right | hole.parent) == kNoChunk; }

  // For assertions: as much as constant time can tell of whether the hole is in these bins.
  bool MayContain(Chunks chunks, ChunkRef ref) const {
    const Chunk::Hole& hole = chunks[ref].hole;
    if (ref == kNoChunk || hole.bin >= roots_.size()) return false;
    if (hole.parent == kNoChunk) return roots_[hole.bin] == ref;
    return chunks[hole.parent].hole.left == ref || chunks[hole.parent].hole.right == ref;
  }

  // The first hole of the next occupied bin after `bin`.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef FirstAboveBin(Chunks chunks, uint64_t bin) const {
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

  // Puts a hole whose links are clear in `bin`.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Link(MutableChunks chunks, ChunkRef ref, uint64_t bin) {
    ABSL_ASSERT(IsAlone(chunks[ref].hole));
    chunks[ref].hole.bin = bin;
    if (ABSL_PREDICT_FALSE(roots_[bin] != kNoChunk)) return InsertIntoTree(chunks, ref);
    roots_[bin] = ref;
    SetBit(occupied_[bin / 64], bin);
    SetBit(occupied_words_, bin / 64);
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void MarkEmpty(uint64_t bin) {
    roots_[bin] = kNoChunk;
    ClearBit(occupied_[bin / 64], bin);
  }

  // Takes a hole out of a bin that has others, and puts it in `bin`.
  void MoveToBin(MutableChunks chunks, ChunkRef ref, uint32_t bin);

  // These need the bin to hold another hole besides `ref`, so they never change the bitmaps.
  void InsertIntoTree(MutableChunks chunks, ChunkRef ref);
  void RemoveFromTree(MutableChunks chunks, ChunkRef ref);
  void InsertIntoTreap(MutableChunks chunks, ChunkRef ref);
  void RemoveFromTreap(MutableChunks chunks, ChunkRef ref);
  void MakeTreap(MutableChunks chunks, ChunkRef newcomer);

  bool Precedes(const Chunk& a, const Chunk& b) const;
  // The link that points to the hole: one of its parent's, or its bin's root.
  ChunkRef& LinkTo(MutableChunks chunks, ChunkRef ref);
  void RotateUp(MutableChunks chunks, ChunkRef ref);
  ChunkRef LastBelowBin(Chunks chunks, uint32_t bin) const;

  bool lacks_lzcnt_ = RawLeadingZeros(1) == 0;
  // Bit w is set if occupied_[w] is not 0. It may stay set afterwards: emptying a bin leaves it, to save the fast path
  // a test, and the next search that is misled by it clears it.
  mutable uint64_t occupied_words_ = 0;
  // Bit b is set exactly when roots_[b] is not kNoChunk.
  std::array<uint64_t, kWords> occupied_ = {};
  std::array<ChunkRef, kWords * 64> roots_ = {};
  // For a chain, one less than its number of holes, so that the inline cases can leave it at 0. For a treap,
  // kLongestChain. A treap becomes a chain again only when it is down to one hole.
  std::array<uint8_t, kWords * 64> chain_links_ = {};
  // Addresses are XORed with this before they are compared, so all ones reverses their order.
  uint64_t address_flip_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_BINS_H_
