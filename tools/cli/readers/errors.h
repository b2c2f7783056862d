// Makes the errors that the readers return.
//
// An error is one line that is safe on a terminal, so text from a file goes through Quoted or Printable first. It gives
// the place ("line 3: ", "byte 80: ") and then the cause. ReadDocument adds the file's name. Any thread may call these.
#ifndef BFC_TOOLS_CLI_READERS_ERRORS_H_
#define BFC_TOOLS_CLI_READERS_ERRORS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/text.h"

namespace bfc {

template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

inline absl::Status TooLarge(const char* what, uint64_t max_bytes) {
  return BadInput(what, " is over the limit of ", FormatBytes(max_bytes));
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_ERRORS_H_
