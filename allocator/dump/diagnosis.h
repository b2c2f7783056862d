// Decides why a request failed, and puts that into words. The allocator's out-of-memory error and `bfc explain` both
// come from here, so they always agree.
//
// Text from labels and files is escaped, so the results are safe to print. These functions keep no state, and may be
// called from any thread.
#ifndef BFC_ALLOCATOR_DUMP_DIAGNOSIS_H_
#define BFC_ALLOCATOR_DUMP_DIAGNOSIS_H_

#include <string>
#include <vector>

#include "allocator/dump/memory_map.h"
#include "allocator/dump/usage.h"
#include "bfc/verdict.h"

namespace bfc {

// The first of these that applies:
//   kNoFailure      The header has no failed request.
//   kUnknown        The header has no limit.
//   kTooLarge       The request alone exceeds the limit.
//   kFull           The request plus the bytes in use exceed the limit.
//   kDeviceRefused  The limit had room, but the backing would not give more.
//   kFragmented     The limit had room, but the pool could not use it.
Verdict Judge(const MapHeader& header, const Usage& usage);

// One line that gives the sizes behind the verdict, and up to two more for contributing causes.
std::vector<std::string> ExplainVerdict(const MapHeader& header, const Usage& usage,
                                        const std::vector<SparsePageOwner>& sparse_owners);

// The text of the allocator's out-of-memory error. The header must have a failure and a limit. It takes at most 11
// lines, and the caller adds one that names the dump.
std::string FailureMessage(const MapHeader& header, const Usage& usage, const std::vector<OwnerUsage>& owners,
                           const std::vector<SparsePageOwner>& sparse_owners);

// Whether pending and graph-held bytes alone explain a kFragmented verdict: with them set aside, the limit has no room
// for the request, however the live blocks are laid out. The header must have a failure and a limit.
bool PendingFreesExplainFailure(const MapHeader& header, const Usage& usage);

// The warning for a pool that is destroyed with blocks still in use. It lists their largest owners.
std::string LeakMessage(const MemoryMap& map);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DUMP_DIAGNOSIS_H_
