// Reads the memory events of a TensorFlow or JAX profile, or of bfc's trace, into a history for each allocator.
//
// Unless events were lost, a history's live bytes, rounded, equal the profile's own bytes in use after every event. The
// functions keep no state, so any thread may call them.
#ifndef BFC_TOOLS_CLI_READERS_XSPACE_PROFILE_H_
#define BFC_TOOLS_CLI_READERS_XSPACE_PROFILE_H_

#include "absl/status/statusor.h"
#include "tools/cli/readers/document.h"
#include "tools/cli/readers/input.h"

namespace bfc {

bool LooksLikeXSpaceProfile(Input& input);

// The records are in order of name. Only a failure in bfc's own trace gives a map, and that has just the live chunks.
absl::StatusOr<Document> ReadXSpaceProfile(Input& input);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_XSPACE_PROFILE_H_
