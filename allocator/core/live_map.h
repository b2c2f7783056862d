// The map from a block's address to its record. A pointer that is not in it is not a block, which is how a bad free is
// caught.
//
// It is a hash table whose chains run through the records, so an insertion needs no memory. It grows by linear hashing:
// buckets are split a few at a time, so no call ever stops to rehash the whole table.
//
// Invariant: each block is in exactly one chain, that of BucketOf(its address). Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_LIVE_MAP_H_
#define BFC_ALLOCATOR_CORE_LIVE_MAP_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "absl/base/attributes.h"
#include "absl/base/macros.h"
#include "absl/base/optimization.h"
#include "allocator/base/mapped_buffer.h"
#include "allocator/core/chunk.h"

namespace bfc {

class LiveMap {
 public:
  // Returns the link that points to the block, so that Erase needs no second search. The link holds kNoChunk if there
  // is no such block.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef& Find(MutableChunks chunks, uint64_t address) const {
    ChunkRef* link = &BucketOf(address);
    while (ABSL_PREDICT_FALSE(chunks[*link].address != address) && *link != kNoChunk) {
      link = &chunks[*link].live.next_in_bucket;
    }
    return *link;
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef& BucketOf(uint64_t address) const {
    ABSL_ASSERT(table() != nullptr);
    // The product's high bits are the best mixed, and the mask takes low ones, so the bytes are reversed.
    const uint64_t hash = __builtin_bswap64(address * 0x9e3779b97f4a7c15);
    const uint64_t bucket = hash & mask_;
    if (ABSL_PREDICT_TRUE(bucket < size_)) return table()[bucket];
    return table()[bucket & mask_ >> 1];
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void Insert(MutableChunks chunks, ChunkRef ref) {
    Insert(chunks, ref, BucketOf(chunks[ref].address));
  }

  // For a caller that looks up the bucket early, so that the processor can fetch it meanwhile.
  ABSL_ATTRIBUTE_ALWAYS_INLINE static void Insert(MutableChunks chunks, ChunkRef ref, ChunkRef& bucket) {
    chunks[ref].live.next_in_bucket = bucket;
    bucket = ref;
  }

  // `link` is what Find returned for the block.
  static void Erase(const Chunk& block, ChunkRef& link) {
    ABSL_ASSERT(link != kNoChunk);
    link = block.live.next_in_bucket;
  }

  // Grows to at least `buckets`, which invalidates every link. It must succeed once before any other call. Returns
  // false, with nothing changed, if the host has no memory.
  [[nodiscard]] bool GrowTo(MutableChunks chunks, uint32_t buckets) {
    // The branch in BucketOf is predictable only when the size is a power of two. So each call goes on towards the next
    // one, by as many splits as are still quick.
    constexpr uint32_t kMostSplits = 4096;
    buckets = std::min(std::bit_ceil(buckets), std::max<uint32_t>(buckets, size_ + kMostSplits));
    if (!buckets_.Reserve(uint64_t{buckets} * sizeof(ChunkRef))) return false;
    while (size_ < buckets) {
      if (size_ > mask_) mask_ = mask_ << 1 | 1;
      ChunkRef& parent = table()[size_++ & mask_ >> 1];
      ChunkRef ref = parent;
      parent = kNoChunk;
      while (ref != kNoChunk) {
        const ChunkRef next = chunks[ref].live.next_in_bucket;
        Insert(chunks, ref);
        ref = next;
      }
    }
    return true;
  }

  uint64_t bytes() const { return size_ * sizeof(ChunkRef); }

  // The number of blocks, for validation. It walks every chain.
  uint64_t Count(Chunks chunks) const {
    uint64_t count = 0;
    for (uint32_t bucket = 0; bucket < size_; ++bucket) {
      for (ChunkRef ref = table()[bucket]; ref != kNoChunk; ref = chunks[ref].live.next_in_bucket) ++count;
    }
    return count;
  }

 private:
  ChunkRef* table() const { return reinterpret_cast<ChunkRef*>(buckets_.data()); }

  MappedBuffer buckets_;
  // The number of buckets, which is more than half of mask_ + 1. A bucket from size_ on has not been split off yet, so
  // its blocks are still in its parent: the bucket whose index lacks the mask's top bit.
  uint64_t size_ = 1;
  uint64_t mask_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_LIVE_MAP_H_
