// Writes files and error messages from inside a program that may be crashing or out of memory.
//
// A regular file is replaced atomically: whatever stops the writer, the path holds either the old contents or all of
// the new. A full disk or a closed pipe is an error, and never a fatal SIGXFSZ or SIGPIPE. The standard library's
// streams promise neither, so this uses system calls. Any thread may call these functions.
#ifndef BFC_ALLOCATOR_BASE_ATOMIC_FILE_H_
#define BFC_ALLOCATOR_BASE_ATOMIC_FILE_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace bfc {

enum class FileAccess {
  kUsual,    // A name that the user chose: the umask decides, and links, pipes and devices are followed.
  kPrivate,  // A name that bfc chose, perhaps in a shared folder: mode 0600, and nothing is followed.
};

// `write` writes the contents to the descriptor, and returns 0 or an errno. After an error, a regular file at `path` is
// as it was.
absl::Status WriteFileAtomically(const std::string& path, FileAccess access, absl::FunctionRef<int(int fd)> write);
absl::Status WriteFileAtomically(const std::string& path, std::string_view contents);

// Writes all of `bytes`, going on after a short or interrupted write. Returns 0 or an errno.
int WriteAll(int fd, std::string_view bytes);

// Prints "bfc: ", two parts and a newline on standard error, in one write so that threads do not mix
// their lines. It does not allocate.
void PrintError(std::string_view first, std::string_view second = {});

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_ATOMIC_FILE_H_
