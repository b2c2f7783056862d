// Checks on the options whose value is free text, where any mistake would otherwise pass for a name or a path.
// These have no state, and are thread-safe.
#ifndef BFC_ALLOCATOR_OPTIONS_OPTION_TEXT_H_
#define BFC_ALLOCATOR_OPTIONS_OPTION_TEXT_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace bfc {

// The key of an option that a missing comma has made part of `value`, as in "/dumps limit=1GiB". Text that only
// looks a little like one, such as "/runs/limit=1GiB" or "run lr=0.1", has none.
std::optional<std::string> FindSwallowedOption(absl::string_view value,
                                               absl::FunctionRef<bool(absl::string_view word)> is_key);

// Turns "off" and its like into the empty path, and "~" into the home folder. Refuses what is surely not meant as a
// path. A second call changes nothing.
absl::Status ResolvePathOption(const char* key, std::optional<std::string>& path);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_OPTIONS_OPTION_TEXT_H_
