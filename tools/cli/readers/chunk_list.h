// Checks the chunks that a file lists, and derives what the file leaves out, so that they can form a MemoryMap.
//
// The functions keep no state, so any thread may call them.
#ifndef BFC_TOOLS_CLI_READERS_CHUNK_LIST_H_
#define BFC_TOOLS_CLI_READERS_CHUNK_LIST_H_

#include <vector>

#include "absl/status/status.h"
#include "allocator/dump/memory_map.h"

namespace bfc {

// Sorts the chunks by address. Fails if one is empty or overlaps another, or if they exceed kMaxMemoryBytes.
absl::Status SortAndCheckChunks(std::vector<MapChunk>& chunks);

// For a file that names no regions. The chunks must have passed SortAndCheckChunks. A region ends at a gap in the
// addresses, and also where two free chunks touch, since within one region the allocator would have merged them.
std::vector<AddressRange> InferRegions(const std::vector<MapChunk>& chunks);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_CHUNK_LIST_H_
