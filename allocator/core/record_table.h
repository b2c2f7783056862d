// The storage for a heap's records, and the list of those that are unused. Not thread-safe.
#ifndef BFC_ALLOCATOR_CORE_RECORD_TABLE_H_
#define BFC_ALLOCATOR_CORE_RECORD_TABLE_H_

#include <algorithm>
#include <cstdint>

#include "allocator/base/mapped_buffer.h"
#include "allocator/core/chunk.h"

namespace bfc {

class RecordTable {
 public:
  // One page of records at a time keeps the yield short.
  static constexpr ChunkRef kBatch = 64 * kRefStride;

  Chunks chunks() const { return Chunks(buffer_.data()); }
  const char* data() const { return buffer_.data(); }
  // The records are those from kRefStride up to here. The first, kNoChunk, is scratch space.
  ChunkRef end_ref() const { return end_ref_; }

  bool has_unused_record() const { return unused_ != kNoChunk; }
  // Counts no further than `most`.
  uint64_t CountUnused(uint64_t most) const {
    uint64_t count = 0;
    for (ChunkRef ref = unused_; ref != kNoChunk && count < most; ref = chunks()[ref].next) ++count;
    return count;
  }

  // May move the records. Returns false if the host has no memory.
  [[nodiscard]] bool AddBatch() {
    if (end_ref_ > UINT32_MAX - kBatch) return false;
    const ChunkRef end = end_ref_ + kBatch;
    if (!buffer_.Reserve(uint64_t{end} * 8)) return false;
    for (ChunkRef ref = end - kRefStride; ref >= std::max(end_ref_, kRefStride); ref -= kRefStride) Drop(chunks(), ref);
    chunks()[kNoChunk].tag = kUnusedTag;
    end_ref_ = end;
    return true;
  }

  // Needs a spare.
  ChunkRef New(Chunks chunks) {
    const ChunkRef ref = unused_;
    unused_ = chunks[ref].next;
    return ref;
  }

  void Drop(Chunks chunks, ChunkRef ref) {
    chunks[ref].tag = kUnusedTag;
    ReleaseChain(chunks, ref, ref);
  }

  // Takes back records that have kUnusedTag already and are linked by `next`.
  void ReleaseChain(Chunks chunks, ChunkRef first, ChunkRef last) {
    chunks[last].next = unused_;
    unused_ = first;
  }

  void LeakUnused() { unused_ = kNoChunk; }

 private:
  MappedBuffer buffer_;
  ChunkRef unused_ = kNoChunk;
  ChunkRef end_ref_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_RECORD_TABLE_H_
