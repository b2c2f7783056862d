// From a live block's address to its record.
//
// A hash table chained through the records, grown by linear hashing: buckets split a few at a time,
// so there is never a yield to rehash. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_LIVE_MAP_H_
#define BFC_ALLOCATOR_CORE_LIVE_MAP_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "absl/base/attributes.h"
#include "absl/base/optimization.h"
#include "allocator/base/mapped_buffer.h"
#include "allocator/core/chunk.h"

namespace bfc {

class LiveMap {
 public:
  // The link that names the block, for Erase to change. It holds kNoChunk if there is no such block.
  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef& Find(Chunks chunks, uint64_t address) const {
    ChunkRef* link = &BucketOf(address);
    while (ABSL_PREDICT_FALSE(chunks[*link].address != address) && *link != kNoChunk) {
      link = &chunks[*link].live.next_in_bucket;
    }
    return *link;
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE ChunkRef& BucketOf(uint64_t address) const {
    // Reversing the bytes puts the best-mixed bits of the product where the mask takes them.
    const uint64_t hash = __builtin_bswap64(address * 0x9e3779b97f4a7c15);
    const uint64_t bucket = hash & mask_;
    if (ABSL_PREDICT_TRUE(bucket < size_)) return table()[bucket];
    return table()[bucket & mask_ >> 1];
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE void Insert(Chunks chunks, ChunkRef ref) {
    Insert(chunks, ref, BucketOf(chunks[ref].address));
  }

  // For a caller that looks up the bucket early, so that the processor can fetch it meanwhile.
  ABSL_ATTRIBUTE_ALWAYS_INLINE static void Insert(Chunks chunks, ChunkRef ref, ChunkRef& bucket) {
    chunks[ref].live.next_in_bucket = bucket;
    bucket = ref;
  }

  static void Erase(const Chunk& block, ChunkRef& link) { link = block.live.next_in_bucket; }

  // Must succeed once before any other call. Returns false, with nothing changed, if the host has no memory.
  [[nodiscard]] bool GrowTo(Chunks chunks, uint32_t buckets) {
    // Hurrying on to a power of two keeps the branch in BucketOf predictable nearly all of the time.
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
  uint64_t size_ = 1;  // Over half of mask_ + 1. Buckets from here on are still inside their parents.
  uint64_t mask_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_LIVE_MAP_H_
