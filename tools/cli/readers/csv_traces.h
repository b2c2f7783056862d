// Reads the two histories that come as CSV: bfc's own trace, and the log of RMM's logging adaptor.
//
// Each is known by the three columns that it needs. A header with only two of them still counts, so that the error can
// name the missing one. The functions keep no state, so any thread may call them.
#ifndef BFC_TOOLS_CLI_READERS_CSV_TRACES_H_
#define BFC_TOOLS_CLI_READERS_CSV_TRACES_H_

#include "absl/status/statusor.h"
#include "tools/cli/readers/document.h"
#include "tools/cli/readers/input.h"

namespace bfc {

bool LooksLikeTraceCsv(Input& input);
absl::StatusOr<Document> ReadTraceCsv(Input& input);

bool LooksLikeRmmCsv(Input& input);
absl::StatusOr<Document> ReadRmmCsv(Input& input);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_CSV_TRACES_H_
