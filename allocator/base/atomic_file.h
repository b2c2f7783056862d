// Writes a file so that its name never shows a part of it, whatever stops the writer.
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

// `write` fills the descriptor and returns 0 or an errno. An error leaves what was at `path`.
absl::Status WriteFileAtomically(const std::string& path, FileAccess access, absl::FunctionRef<int(int fd)> write);
absl::Status WriteFileAtomically(const std::string& path, std::string_view contents);

// Returns 0 or an errno. Like every write here, it fails without a fatal SIGXFSZ or SIGPIPE.
int WriteAll(int fd, std::string_view bytes);

// Prints "bfc: ", two parts and a newline on standard error, in one write so that threads do not mix
// their lines. Takes no memory.
void PrintError(std::string_view first, std::string_view second = {});

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_ATOMIC_FILE_H_
