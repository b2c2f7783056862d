// Decompresses gzip data in memory, within the limits of limits.h. It keeps no state, so any thread may call it.
#ifndef BFC_TOOLS_CLI_READERS_GZIP_H_
#define BFC_TOOLS_CLI_READERS_GZIP_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tools/cli/readers/limits.h"

namespace bfc {

bool IsGzip(std::string_view bytes);

// Concatenated gzip members give their contents in order, as with gunzip. `bytes` is at most kMaxFileBytes long.
absl::StatusOr<std::string> Gunzip(std::string_view bytes, uint64_t max_bytes = kMaxFileBytes);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_GZIP_H_
