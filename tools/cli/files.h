// Resolves the paths on a command line: finds the files that a folder stands for, and keeps an output from overwriting
// the input.
//
// The path "-" means standard input. Nothing here reads or changes a file's contents, and nothing keeps state, so any
// thread may call it.
#ifndef BFC_TOOLS_CLI_FILES_H_
#define BFC_TOOLS_CLI_FILES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace bfc {

// The same error, with the file's name before its message.
absl::Status AboutFile(std::string_view path, const absl::Status& status);

bool IsFolder(const std::string& path);

// The paths of a folder's regular files that are not hidden, with "2" sorted before "10". For an XProf log folder, the
// profiles of all its runs follow, because ranks that start at different times each write a run of their own.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& folder);

// For a command that reads one file: `path` itself, or if that is a folder, the only file in it.
absl::StatusOr<std::string> FindFile(const std::string& path);

// Fails if `output` is empty or "-", or is the same file as `input`, even through a link.
absl::Status CheckOutputPath(const std::string& output, const std::string& input);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_FILES_H_
