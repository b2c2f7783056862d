// Reads back the Perfetto trace that `bfc convert` writes. Other programs' traces have no agreed form for memory.
#ifndef BFC_TOOLS_CLI_READERS_PERFETTO_TRACE_H_
#define BFC_TOOLS_CLI_READERS_PERFETTO_TRACE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "tools/cli/readers/document.h"
#include "tools/cli/readers/input.h"

namespace bfc {

// The key whose object describes the allocator.
inline constexpr std::string_view kPerfettoHeaderKey = "bfc_memory";
// The name of the slices of blocks with no owner.
inline constexpr std::string_view kPerfettoNoOwner = "(no label)";

// True of other programs' traces too, so that the error can say what they are.
bool LooksLikePerfettoTrace(Input& input);

absl::StatusOr<Document> ReadPerfettoTrace(Input& input);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_PERFETTO_TRACE_H_
