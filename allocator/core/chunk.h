// The record of one run of addresses, and how records are named.
//
// Records live outside the managed memory, which the CPU may be unable to touch. The chunks of a
// region form a ring, in address order, through one sentinel record; so no neighbour is ever missing,
// and regions that happen to touch never merge.
#ifndef BFC_ALLOCATOR_CORE_CHUNK_H_
#define BFC_ALLOCATOR_CORE_CHUNK_H_

#include <cstdint>

namespace bfc {

// Every size and address is a multiple of kUnit, and no size is over kMaxBytes.
inline constexpr uint64_t kUnit = 256;
inline constexpr uint64_t kMaxBytes = uint64_t{1} << 56;

// A record's offset in 8-byte words, which x86 scales for free. It survives the table's moves.
using ChunkRef = uint32_t;
inline constexpr ChunkRef kNoChunk = 0;

// Holes are kept apart in lists. Anyone may take from the common list. The others hold frees that
// are waiting for something; the heap does not know for what.
using FreeListId = uint32_t;
inline constexpr FreeListId kCommonList = 0;

// A paged pool keeps its small blocks in a region of their own, the small zone, so that a few that
// live long cannot hold on to the pages of large ones. Each zone's holes have their own bins.
enum Zone : uint8_t { kLargeZone, kSmallZone };
inline constexpr int kZones = 2;

// A tag is a list plus the flags below. A hole's tag is its list alone, so one comparison tells
// whether a neighbour can merge.
inline constexpr uint32_t kListMask = (1 << 24) - 1;
inline constexpr uint32_t kLiveTag = 1 << 24;         // In use. The list is the one that it came from.
inline constexpr uint32_t kClaimedTag = 1 << 25;      // A hole set aside while the lock is released.
inline constexpr uint32_t kSentinelTag = 1 << 26;     // Address and size are the whole region's.
inline constexpr uint32_t kUnusedTag = 1 << 27;       // Not a chunk: an unused record, or a subrange.
inline constexpr uint32_t kMultiStreamTag = 1 << 28;  // With kLiveTag: other streams use it too.
inline constexpr uint32_t kGuardedTag = 1 << 29;      // With kLiveTag: its padding holds guard bytes.

struct alignas(64) Chunk {
  struct Hole {
    ChunkRef left;
    ChunkRef right;
    ChunkRef parent;
    uint32_t bin;
  };
  struct Live {
    ChunkRef next_in_bucket;
    uint32_t padding;  // Size less requested size.
    uint64_t id;
  };

  uint64_t address;
  uint64_t size;
  ChunkRef prev;
  ChunkRef next;
  uint32_t tag;
  union {
    uint32_t label;          // Of a live block.
    ChunkRef last_subrange;  // Of a mixed hole; see home_frees.h.
  };
  union {
    Hole hole;
    Live live;
  };
  uint64_t action;  // When it was allocated or, if it is pending, freed.
  union {
    uint64_t step;            // Of a live block.
    uint64_t subranges_from;  // Of a mixed hole.
  };

  uint64_t end() const { return address + size; }
  FreeListId list() const { return tag & kListMask; }
  bool is_hole() const { return tag <= kListMask; }
};
static_assert(sizeof(Chunk) == 64);

inline constexpr ChunkRef kRefStride = sizeof(Chunk) / 8;

// A view of the records, small enough to stay in a register. Growing the table invalidates it.
class Chunks {
 public:
  explicit Chunks(char* base) : base_(base) {}

  Chunk& operator[](ChunkRef ref) const { return *reinterpret_cast<Chunk*>(base_ + uint64_t{ref} * 8); }

 private:
  char* base_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CORE_CHUNK_H_
