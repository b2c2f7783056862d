// MemoryMap: one allocator at one moment, whether taken from a live pool or read from a file.
//
// Chunks are in address order, never overlap, and tile the regions. A source that does not record a
// fact leaves it empty. Plain data, with no threading rule.
#ifndef BFC_ALLOCATOR_DUMP_MEMORY_MAP_H_
#define BFC_ALLOCATOR_DUMP_MEMORY_MAP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bfc/backing.h"
#include "bfc/stats.h"

namespace bfc {

enum class ChunkState : uint8_t {
  kFree,
  kLive,
  kPending,    // Freed, and waiting for a stream.
  kGraphHeld,  // Freed, and waiting for a graph to be destroyed.
};

struct MapChunk {
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t requested_size = 0;  // 0 unless live.
  uint64_t action_count = 0;    // When it was allocated or, if waiting, freed. 0 if unknown.
  uint64_t step = 0;
  uint32_t owner = 0;  // Indexes MemoryMap::owners.
  ChunkState state = ChunkState::kFree;

  uint64_t end() const { return address + size; }
};

struct FailedRequest {
  uint64_t requested_bytes = 0;
  uint64_t rounded_bytes = 0;
  uint64_t alignment = kMinAlignment;
  std::string owner;
  uint64_t step = 0;
  bool backing_refused = false;
  std::string backing_error;
  bool during_capture = false;
  // Of a two-ended pool that was not simply full: "lower" or "upper", and the most that it could have had.
  std::string end;
  uint64_t end_largest_free_bytes = 0;
  uint64_t pinned_bytes = 0;  // Pinned by the program, in use or not.
};

struct ProcessInfo {
  std::string host;
  int64_t pid = 0;
  std::optional<int64_t> rank;
  int64_t unix_micros = 0;
};

// The part of a map whose size does not depend on the number of chunks.
struct MapHeader {
  std::string allocator_name;
  std::optional<FailedRequest> failure;
  std::optional<uint64_t> limit_bytes;
  uint64_t headroom_bytes = 0;
  uint64_t page_bytes = 0;  // 0 unless the pool is paged.
  // The addresses that a paged pool keeps for small blocks, and the size of their pages. Empty if none.
  AddressRange small_zone;
  uint64_t small_page_bytes = 0;
  std::string backing;
  std::string growth;
  std::string split;
  std::optional<int> device_ordinal;
  std::optional<DeviceTotals> device;
  std::optional<ProcessInfo> process;

  uint64_t action_count = 0;
  uint64_t num_allocs = 0;
  uint64_t peak_bytes_in_use = 0;
  uint64_t peak_pool_bytes = 0;
  uint64_t largest_alloc_size = 0;
  uint64_t page_moves = 0;

  uint64_t PageBytesAt(uint64_t address) const {
    return address - small_zone.address < small_zone.bytes ? small_page_bytes : page_bytes;
  }
};

struct MemoryMap : MapHeader {
  std::vector<AddressRange> regions;
  std::vector<MapChunk> chunks;
  std::vector<std::string> owners = {""};  // Distinct. The first, empty, is "no label".
  History history;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DUMP_MEMORY_MAP_H_
