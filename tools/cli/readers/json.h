// Parses JSON into a ValueTree, within the limits of limits.h. It knows nothing of what the values mean.
//
// It keeps no state, so any thread may call it.
#ifndef BFC_TOOLS_CLI_READERS_JSON_H_
#define BFC_TOOLS_CLI_READERS_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "tools/cli/readers/input.h"
#include "tools/cli/readers/value_tree.h"

namespace bfc {

// Whether the text opens an object, or a list of objects or lists. A bracket alone is not enough, since lines of logs
// often start with one.
bool StartsLikeJson(Input& input);

// Readers call this through Input::Parsed, so that all the JSON formats share one tree.
absl::StatusOr<ValueTree> ParseJson(std::string_view text);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_JSON_H_
