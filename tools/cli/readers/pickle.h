// Parses a Python pickle of plain data into a ValueTree, within the limits of limits.h.
//
// Nothing in a pickle is ever run: an opcode that would import, call or build an object is an error. The parser keeps
// no state between calls, so any thread may call it.
#ifndef BFC_TOOLS_CLI_READERS_PICKLE_H_
#define BFC_TOOLS_CLI_READERS_PICKLE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "tools/cli/readers/input.h"
#include "tools/cli/readers/value_tree.h"

namespace bfc {

bool LooksLikePickle(Input& input);

// Takes protocols 2 to 5.
absl::StatusOr<ValueTree> ParsePickle(std::string_view bytes);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_PICKLE_H_
