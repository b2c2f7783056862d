// Which of a map's chunks lie in which region.
#ifndef BFC_TOOLS_CLI_ANALYSIS_REGIONS_H_
#define BFC_TOOLS_CLI_ANALYSIS_REGIONS_H_

#include <cstddef>
#include <vector>

#include "allocator/dump/memory_map.h"

namespace bfc {

// The chunks [first, last).
struct ChunkSpan {
  size_t first = 0;
  size_t last = 0;
};

// In address order, and none is empty. A gap between chunks also ends a span.
inline std::vector<ChunkSpan> SplitByRegion(const MemoryMap& map) {
  std::vector<ChunkSpan> spans;
  auto region = map.regions.begin();
  for (size_t i = 0; i < map.chunks.size(); ++i) {
    bool starts = i == 0 || map.chunks[i - 1].end() != map.chunks[i].address;
    for (; region != map.regions.end() && region->address <= map.chunks[i].address; ++region) starts = true;
    if (starts) spans.push_back({i, i});
    ++spans.back().last;
  }
  return spans;
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_ANALYSIS_REGIONS_H_
