// Makes the folders that a file needs.
#ifndef BFC_ALLOCATOR_BASE_FOLDERS_H_
#define BFC_ALLOCATOR_BASE_FOLDERS_H_

#include <sys/stat.h>

#include <cerrno>
#include <string>

namespace bfc {

// Makes each missing folder on the way to the file `path`. Returns 0, or the errno of the first that is refused.
inline int MakeParentFolders(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    const std::string folder = path.substr(0, slash);
    if (struct stat existing{}; stat(folder.c_str(), &existing) == 0) continue;
    // Another rank of the job may make it at the same moment.
    if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) return errno;
  }
  return 0;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_FOLDERS_H_
