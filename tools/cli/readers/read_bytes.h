// Reads a whole file into memory, up to a limit. Any thread may call it, though only one may read standard input.
#ifndef BFC_TOOLS_CLI_READERS_READ_BYTES_H_
#define BFC_TOOLS_CLI_READERS_READ_BYTES_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tools/cli/readers/limits.h"

namespace bfc {

// `path` is a file, a pipe, or "-" for standard input. An error does not name the file.
absl::StatusOr<std::string> ReadBytes(const std::string& path, uint64_t max_bytes = kMaxFileBytes);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_READ_BYTES_H_
