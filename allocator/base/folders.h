// Makes the folders that a file needs. Thread-safe, and other processes may make the same ones at once.
#ifndef BFC_ALLOCATOR_BASE_FOLDERS_H_
#define BFC_ALLOCATOR_BASE_FOLDERS_H_

#include <filesystem>
#include <string>
#include <system_error>

namespace bfc {

// Makes each missing folder on the way to the file `path`. Returns 0 or an errno.
inline int MakeParentFolders(const std::string& path) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  return error.value();
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_FOLDERS_H_
