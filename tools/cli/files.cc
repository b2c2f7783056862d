#include "tools/cli/files.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"

namespace bfc {
namespace {

std::string Within(const std::string& folder, const char* name) {
  return absl::StrCat(folder, folder.ends_with('/') ? "" : "/", name);
}

// `type` is S_IFREG or S_IFDIR.
absl::StatusOr<std::vector<std::string>> ListEntries(const std::string& folder, mode_t type) {
  DIR* const listing = opendir(folder.c_str());
  if (listing == nullptr) return AboutFile(folder, absl::ErrnoToStatus(errno, "cannot list the folder"));
  const absl::Cleanup close_listing = [listing] { closedir(listing); };
  std::vector<std::string> paths;
  while (const dirent* entry = readdir(listing)) {
    std::string path = Within(folder, entry->d_name);
    struct stat facts{};
    if (entry->d_name[0] != '.' && stat(path.c_str(), &facts) == 0 && (facts.st_mode & S_IFMT) == type) {
      paths.push_back(std::move(path));
    }
  }
  std::sort(paths.begin(), paths.end(),
            [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return paths;
}

// Empty unless `folder` is an XProf log folder, or one of the two between that and its runs.
absl::StatusOr<std::vector<std::string>> ListProfiles(const std::string& folder) {
  std::vector<std::string> profiles;
  for (const std::string& parent : {Within(folder, "plugins/profile"), Within(folder, "profile"), Within(folder, "")}) {
    if (!parent.ends_with("plugins/profile") && !parent.ends_with("plugins/profile/")) continue;
    if (!IsFolder(parent)) continue;
    BFC_ASSIGN_OR_RETURN(const std::vector<std::string> runs, ListEntries(parent, S_IFDIR));
    for (const std::string& run : runs) {
      BFC_ASSIGN_OR_RETURN(const std::vector<std::string> files, ListEntries(run, S_IFREG));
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
  struct stat facts{};
  return path != "-" && stat(path.c_str(), &facts) == 0 && S_ISDIR(facts.st_mode);
}

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& folder) {
  BFC_ASSIGN_OR_RETURN(std::vector<std::string> paths, ListEntries(folder, S_IFREG));
  BFC_ASSIGN_OR_RETURN(const std::vector<std::string> profiles, ListProfiles(folder));
  paths.insert(paths.end(), profiles.begin(), profiles.end());
  return paths;
}

absl::StatusOr<std::string> FindFile(const std::string& path) {
  if (!IsFolder(path)) return path;
  // A log folder's own files are TensorBoard's.
  BFC_ASSIGN_OR_RETURN(std::vector<std::string> files, ListProfiles(path));
  if (files.empty()) {
    BFC_ASSIGN_OR_RETURN(files, ListEntries(path, S_IFREG));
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
  struct stat source{};
  struct stat target{};
  if ((input == "-" ? fstat(STDIN_FILENO, &source) : stat(input.c_str(), &source)) == 0 &&
      stat(output.c_str(), &target) == 0 && S_ISREG(target.st_mode) && source.st_dev == target.st_dev &&
      source.st_ino == target.st_ino) {
    return AboutFile(output, absl::InvalidArgumentError("this is the input, and will not be overwritten"));
  }
  return absl::OkStatus();
}

}  // namespace bfc
