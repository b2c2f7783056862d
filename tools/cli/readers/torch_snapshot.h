// Reads a PyTorch memory snapshot, from any version and as a pickle or JSON, into a record for each device that it
// uses.
//
// This file knows the snapshot's keys, and torch_device.h what the values mean. The work is proportional to the file's
// size, however much a pickle shares its values. The functions keep no state, so any thread may call them.
#ifndef BFC_TOOLS_CLI_READERS_TORCH_SNAPSHOT_H_
#define BFC_TOOLS_CLI_READERS_TORCH_SNAPSHOT_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "tools/cli/readers/document.h"
#include "tools/cli/readers/input.h"

namespace bfc {

// The file name of a frame whose function name is an owner's whole name, as `bfc convert` writes it.
inline constexpr std::string_view kOwnerFrameFile = "<owner>";

// True of a truncated snapshot too, and of the bare list of segments that torch.cuda.memory_snapshot() returns.
bool LooksLikeJsonSnapshot(Input& input);

// An error names the bad value by its path, such as segments[0].blocks[1].
absl::StatusOr<Document> ReadJsonSnapshot(Input& input);
absl::StatusOr<Document> ReadPickleSnapshot(Input& input);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_TORCH_SNAPSHOT_H_
