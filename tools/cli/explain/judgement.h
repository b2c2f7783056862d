// The verdict on a record that may lack facts. Judge assumes that it has them all; this says
// "unknown", and what is missing, wherever they leave more than one cause open.
#ifndef BFC_TOOLS_CLI_EXPLAIN_JUDGEMENT_H_
#define BFC_TOOLS_CLI_EXPLAIN_JUDGEMENT_H_

#include "tools/cli/explain/explanation.h"
#include "tools/cli/readers/document.h"

namespace bfc {

// What is left open when the request or the limit comes from the user.
enum class Doubt {
  kNone,
  kRefusal,  // Whether the device refused. The record's failure is marked if the facts imply so.
  kFailure,  // Whether the request would fail at all. It is taken off the record if it would fit.
};

// For a map with a failure: the pages that hold live or graph-held bytes, the pinned ones, and the request's
// own. A pool that is not paged is measured in the usual pages.
uint64_t PagedLimitFor(const MemoryMap& map);

// Whether a free block would have held PyTorch's request, had it not been kept for other uses.
bool TorchKeptABlockApart(const Explanation& explanation, uint64_t request);

// Sets the verdict, its causes and what is missing, from the usage in `out`.
void JudgeRecord(Record& record, Doubt doubt, Explanation& out);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_JUDGEMENT_H_
