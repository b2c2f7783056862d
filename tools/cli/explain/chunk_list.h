// Selects chunks from a map, or groups them by size.
//
// The results are copies, so they stay valid after the map is gone. Plain data, with no threading rule.
#ifndef BFC_TOOLS_CLI_EXPLAIN_CHUNK_LIST_H_
#define BFC_TOOLS_CLI_EXPLAIN_CHUNK_LIST_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "allocator/dump/memory_map.h"

namespace bfc {

struct ChunkList {
  std::vector<MapChunk> chunks;
  std::vector<std::string> owners;  // Each chunk's `owner` is an index into this, not into the map's owners.

  uint64_t bytes() const;
};

// The filters of `bfc explain --chunks`. Bounds are inclusive. Filtering by age or by owner leaves out the chunks whose
// age or owner is not known.
struct ChunkFilter {
  std::optional<uint64_t> min_size;
  std::optional<uint64_t> max_size;
  std::optional<uint64_t> min_age;
  std::optional<uint64_t> max_age;
  std::optional<std::string> owner;  // Matches any part of the owner's name.
};

// The live chunks of one size.
struct SizeUsage {
  uint64_t size = 0;
  uint64_t chunks = 0;

  uint64_t bytes() const { return size * chunks; }
};

// How many allocations and frees have happened since the one numbered `action_count`. Empty if that is 0, which means
// that the source did not record it.
std::optional<uint64_t> AgeOf(uint64_t action_count, const MapHeader& header);

// Copies the chunks at `indexes`, along with the names of their owners.
ChunkList PickChunks(const MemoryMap& map, const std::vector<size_t>& indexes);
ChunkList FilterChunks(const MemoryMap& map, const ChunkFilter& filter);
// If the filter tests something that the map does not record, a sentence that says so. Otherwise null.
const char* WhyNoneCanMatch(const MemoryMap& map, const ChunkFilter& filter);

// The live chunks by size, most bytes first.
std::vector<SizeUsage> SumSizes(const MemoryMap& map);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_CHUNK_LIST_H_
