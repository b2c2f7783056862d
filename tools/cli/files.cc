#include "tools/cli/files.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"

namespace bfc {
namespace {

namespace fs = std::filesystem;

// The entries of one type that are not hidden, in natural order. A link counts as what it points to.
absl::StatusOr<std::vector<std::string>> ListEntries(const std::string& folder, fs::file_type type) {
  std::vector<std::string> paths;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const bool hidden = entry->path().filename().native().starts_with('.');
    if (!hidden && entry->status(ignored).type() == type) paths.push_back(entry->path());
  }
  if (error) return AboutFile(folder, absl::ErrnoToStatus(error.value(), "cannot list the folder"));
  std::sort(paths.begin(), paths.end(),
            [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return paths;
}

// XProf keeps profiles as LOGDIR/plugins/profile/RUN/HOST.xplane.pb. Lists those of every run if `folder` is LOGDIR,
// LOGDIR/plugins or LOGDIR/plugins/profile, and nothing otherwise.
absl::StatusOr<std::vector<std::string>> ListProfiles(const fs::path& folder) {
  std::vector<std::string> profiles;
  for (const char* below : {"plugins/profile", "profile", ""}) {
    const std::string parent = folder / below;
    if (!parent.ends_with("plugins/profile") && !parent.ends_with("plugins/profile/")) continue;
    if (!IsFolder(parent)) continue;
    BFC_ASSIGN_OR_RETURN(const std::vector<std::string> runs, ListEntries(parent, fs::file_type::directory));
    for (const std::string& run : runs) {
      BFC_ASSIGN_OR_RETURN(const std::vector<std::string> files, ListEntries(run, fs::file_type::regular));
      for (const std::string& file : files) {
        if (file.ends_with(".xplane.pb")) profiles.push_back(file);
      }
    }
  }
  return profiles;
}

}  // namespace

absl::Status AboutFile(std::string_view path, const absl::Status& status) {
  return absl::Status(status.code(),
                      absl::StrCat(path == "-" ? "standard input" : Printable(path), ": ", status.message()));
}

bool IsFolder(const std::string& path) {
  std::error_code ignored;
  return path != "-" && fs::is_directory(path, ignored);
}

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& folder) {
  BFC_ASSIGN_OR_RETURN(std::vector<std::string> paths, ListEntries(folder, fs::file_type::regular));
  BFC_ASSIGN_OR_RETURN(const std::vector<std::string> profiles, ListProfiles(folder));
  paths.insert(paths.end(), profiles.begin(), profiles.end());
  return paths;
}

absl::StatusOr<std::string> FindFile(const std::string& path) {
  if (!IsFolder(path)) return path;
  // Profiles come first, because the files directly in an XProf log folder are TensorBoard's event files.
  BFC_ASSIGN_OR_RETURN(std::vector<std::string> files, ListProfiles(path));
  if (files.empty()) {
    BFC_ASSIGN_OR_RETURN(files, ListEntries(path, fs::file_type::regular));
  }
  if (files.size() == 1) return files.front();
  if (files.empty()) return AboutFile(path, absl::NotFoundError("the folder has no files"));
  constexpr size_t kShown = 4;
  std::string text = absl::StrCat("this command reads one file, and the folder has ", files.size(), "; name one of ");
  for (size_t i = 0; i < std::min(files.size(), kShown); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", Printable(files[i]));
  }
  if (files.size() > kShown) absl::StrAppend(&text, " and ", files.size() - kShown, " more");
  return AboutFile(path, absl::InvalidArgumentError(text));
}

absl::Status CheckOutputPath(const std::string& output, const std::string& input) {
  if (output.empty() || output == "-") {
    return absl::InvalidArgumentError("the output needs a file's name, not " + Quoted(output));
  }
  // Only a regular file can be lost. A terminal or a device may well be both the input and the output.
  std::error_code ignored;
  if (fs::is_regular_file(output, ignored) && fs::equivalent(input == "-" ? "/dev/stdin" : input, output, ignored)) {
    return AboutFile(output, absl::InvalidArgumentError("this is the input, and will not be overwritten"));
  }
  return absl::OkStatus();
}

}  // namespace bfc
