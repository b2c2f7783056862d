// Reads the memory events of a TensorFlow or JAX profile, or of bfc's trace, into a history for each allocator.
#ifndef BFC_TOOLS_CLI_READERS_XSPACE_PROFILE_H_
#define BFC_TOOLS_CLI_READERS_XSPACE_PROFILE_H_

#include "absl/status/statusor.h"
#include "tools/cli/readers/document.h"
#include "tools/cli/readers/input.h"

namespace bfc {

bool LooksLikeXSpaceProfile(Input& input);

// The records are in order of name. They have no free chunks, and no live ones but at a failure in bfc's own trace.
// At every event, a trace's live bytes round up to the profile's bytes in use.
absl::StatusOr<Document> ReadXSpaceProfile(Input& input);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_XSPACE_PROFILE_H_
