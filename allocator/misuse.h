// The errors for bad arguments. They stay out of line so that the paths that detect them stay small.
#ifndef BFC_ALLOCATOR_MISUSE_H_
#define BFC_ALLOCATOR_MISUSE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "allocator/growth/pool_memory.h"

namespace bfc {

// OK if the pool can try to serve such a request.
absl::Status CheckRequest(uint64_t bytes, uint64_t alignment);

std::string DescribeBlock(uint64_t address, uint64_t requested_bytes, uint32_t label);

// Says what `address` is instead: free, inside a block, or foreign. Needs the allocation lock, and
// lets other threads have it on the way.
absl::Status NotALiveBlock(const PoolMemory& memory, const char* verb, uint64_t address);

absl::Status UsedAfterFork();

}  // namespace bfc

#endif  // BFC_ALLOCATOR_MISUSE_H_
