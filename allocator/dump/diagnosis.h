// Why a request failed, in words. The allocator's error and `bfc explain` both come from here.
#ifndef BFC_ALLOCATOR_DUMP_DIAGNOSIS_H_
#define BFC_ALLOCATOR_DUMP_DIAGNOSIS_H_

#include <string>
#include <vector>

#include "allocator/dump/memory_map.h"
#include "allocator/dump/usage.h"
#include "bfc/verdict.h"

namespace bfc {

// kNoFailure if the header has no failed request; kUnknown if it has one and no limit.
Verdict Judge(const MapHeader& header, const Usage& usage);

// A sentence that gives the verdict's sizes, then a sentence for each further cause. At most three in all.
std::vector<std::string> ExplainVerdict(const MapHeader& header, const Usage& usage, const std::vector<PagePin>& pins);

// The allocator's error for a header with a failure and a limit: at most 11 lines, leaving one for the dump.
std::string FailureMessage(const MapHeader& header, const Usage& usage, const std::vector<OwnerUsage>& owners,
                           const std::vector<PagePin>& pins);

// Of a fragmented pool: frees that still wait leave too little, however the rest were laid out.
bool WaitsExplainFailure(const MapHeader& header, const Usage& usage);

// For a pool that is destroyed with blocks in use: whose they are.
std::string LeakMessage(const MemoryMap& map);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DUMP_DIAGNOSIS_H_
