// The live blocks that stand between a failed request and a hole large enough for it.
//
// Pending and graph-held chunks are never obstacles. The allocator could not reclaim them either, so
// they keep their addresses, their pages and their regions.
#ifndef BFC_TOOLS_CLI_ANALYSIS_OBSTACLES_H_
#define BFC_TOOLS_CLI_ANALYSIS_OBSTACLES_H_

#include <cstddef>
#include <vector>

#include "allocator/dump/memory_map.h"

namespace bfc {

// Indexes into `map.chunks`, in address order: the set with the fewest bytes whose absence would
// let `map.failure` succeed. Empty if the map has no failure, if no live block is in the way, if no
// set would do, or if the pool is two-ended, since a map does not say whose each hole is.
// It is the cheaper of:
//  - the blocks in one aligned window of one region, found exactly and in linear time;
//  - the blocks on enough pages (in a paged pool) or regions (with growth=regions) that the pool
//    could give those back and grow under its limit. See cheapest_cover.h for how exact that is.
std::vector<size_t> FindObstacles(const MemoryMap& map);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_ANALYSIS_OBSTACLES_H_
