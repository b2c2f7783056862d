#include "tools/cli/readers/chunk_list.h"

#include <algorithm>

#include "absl/base/macros.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/limits.h"

namespace bfc {

absl::Status SortAndCheckChunks(std::vector<MapChunk>& chunks) {
  const auto by_address = [](const MapChunk& a, const MapChunk& b) { return a.address < b.address; };
  if (!std::is_sorted(chunks.begin(), chunks.end(), by_address)) std::sort(chunks.begin(), chunks.end(), by_address);
  uint64_t total = 0;
  uint64_t end = 0;
  for (const MapChunk& chunk : chunks) {
    const auto error = [&chunk](const char* cause) {
      return BadInput("the chunk at 0x", absl::Hex(chunk.address), " of ", chunk.size, " bytes ", cause);
    };
    if (chunk.size == 0) return error("is empty");
    if (chunk.size > kMaxMemoryBytes - total) return error("takes the pool over the limit of 1 EiB");
    if (chunk.end() < chunk.address) return error("runs past the last address");
    if (chunk.address < end) return error("overlaps the one before it");
    if (chunk.requested_size > chunk.size) return error("is smaller than the request that it holds");
    total += chunk.size;
    end = chunk.end();
  }
  return absl::OkStatus();
}

std::vector<AddressRange> InferRegions(const std::vector<MapChunk>& chunks) {
  std::vector<AddressRange> regions;
  bool after_free = false;
  for (const MapChunk& chunk : chunks) {
    ABSL_ASSERT(regions.empty() || regions.back().end() <= chunk.address);
    const bool free = chunk.state == ChunkState::kFree;
    if (regions.empty() || regions.back().end() != chunk.address || (free && after_free)) {
      regions.push_back({chunk.address, 0});
    }
    regions.back().bytes += chunk.size;
    after_free = free;
  }
  return regions;
}

}  // namespace bfc
