// The paths that a command names: finding a folder's files, and guarding the input from the output.
#ifndef BFC_TOOLS_CLI_FILES_H_
#define BFC_TOOLS_CLI_FILES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace bfc {

// The same error, naming the file.
absl::Status AboutFile(std::string_view path, const absl::Status& status);

bool IsFolder(const std::string& path);
// The paths of the plain files in a folder, hidden ones apart, with "2" sorted before "10". Those of
// an XProf log folder include the profiles of all its runs, since ranks that start apart make a run each.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& folder);
// For a command that reads one file: `path`, or the only file of the folder that it names.
absl::StatusOr<std::string> FindFile(const std::string& path);

// Fails if `output` is no file name, or is `input` under any name.
absl::Status CheckOutputPath(const std::string& output, const std::string& input);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_FILES_H_
