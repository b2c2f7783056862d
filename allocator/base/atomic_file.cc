#include "allocator/base/atomic_file.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/text.h"
#include "allocator/base/write_signal_guard.h"

namespace bfc {
namespace {

int WriteAndClose(int fd, absl::FunctionRef<int(int)> write) {
  absl::Cleanup close_on_exception = [fd] { close(fd); };
  const int error = write(fd);
  std::move(close_on_exception).Cancel();
  return close(fd) != 0 && error == 0 ? errno : error;
}

int CopyFile(int from, int to) {
  constexpr size_t kStep = 1 << 30;
  const WriteSignalGuard guard;
  for (off_t offset = 0;;) {
    const ssize_t copied = sendfile(to, from, &offset, kStep);
    if (copied == 0) return 0;
    if (copied < 0 && errno != EINTR) return errno;
  }
}

// Sets `name` to one temporary name in the folder after another, and calls `create`, until that finds the name unused.
// Returns the last result of `create`, which is 0 or an errno.
int CreateTemporary(const std::string& folder, std::string& name, absl::FunctionRef<int()> create) {
  static std::atomic<uint64_t> serial = 0;
  int error = EEXIST;
  while (error == EEXIST) {
    name = absl::StrCat(folder, ".bfc-partial-", getpid(), "-", serial++);
    error = create();
  }
  return error;
}

int RenameOrRemove(const std::string& temporary, const std::string& path) {
  if (rename(temporary.c_str(), path.c_str()) == 0) return 0;
  const int error = errno;
  unlink(temporary.c_str());
  return error;
}

int ReplaceThroughTemporaryName(const std::string& folder, const std::string& path, mode_t mode,
                                absl::FunctionRef<int(int)> write) {
  std::string temporary;
  int fd = -1;
  const auto create = [&] {
    fd = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd < 0 ? errno : 0;
  };
  if (const int error = CreateTemporary(folder, temporary, create)) return error;
  absl::Cleanup remove = [&temporary] { unlink(temporary.c_str()); };
  if (const int error = WriteAndClose(fd, write)) return error;
  std::move(remove).Cancel();
  return RenameOrRemove(temporary, path);
}

// Writes to an unnamed file (O_TMPFILE) and names it only when it is complete, so that a killed writer leaves nothing
// behind. On a file system without unnamed files, a temporary name and a rename are still atomic.
int Replace(const std::string& path, mode_t mode, absl::FunctionRef<int(int)> write) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const int fd = open((folder + ".").c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, mode);
  if (fd < 0) return ReplaceThroughTemporaryName(folder, path, mode, write);
  const absl::Cleanup close_file = [fd] { close(fd); };
  if (const int error = write(fd)) return error;

  const std::string source = absl::StrCat("/proc/self/fd/", fd);
  const auto link_as = [&source](const std::string& name) {
    return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
  };
  if (link_as(path) == 0) return 0;
  // A link cannot replace an existing file, but a rename can.
  std::string temporary;
  if (CreateTemporary(folder, temporary, [&] { return link_as(temporary); }) == 0)
    return RenameOrRemove(temporary, path);
  // The file could not be linked, because /proc is not mounted or the file system has no hard links. Copy it instead.
  return ReplaceThroughTemporaryName(folder, path, mode, [fd](int copy) { return CopyFile(fd, copy); });
}

int Write(const std::string& path, FileAccess access, absl::FunctionRef<int(int)> write) {
  if (path.empty() || path.find('\0') != std::string::npos) return ENOENT;
  if (access == FileAccess::kPrivate) return Replace(path, 0600, write);
  struct stat existing{};
  if (stat(path.c_str(), &existing) != 0) return Replace(path, 0666, write);
  if (S_ISREG(existing.st_mode)) {
    char target[PATH_MAX];
    return Replace(realpath(path.c_str(), target) != nullptr ? target : path, existing.st_mode & 0777, write);
  }
  // A rename would put a plain file in the place of /dev/null or a pipe.
  const int fd = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  return fd < 0 ? errno : WriteAndClose(fd, write);
}

}  // namespace

absl::Status WriteFileAtomically(const std::string& path, FileAccess access, absl::FunctionRef<int(int)> write) {
  const int error = Write(path, access, write);
  if (error == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error, "cannot write " + Quoted(path, PATH_MAX));
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view contents) {
  return WriteFileAtomically(path, FileAccess::kUsual, [contents](int fd) { return WriteAll(fd, contents); });
}

int WriteAll(int fd, std::string_view bytes) {
  const WriteSignalGuard guard;
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes.remove_prefix(written);
  }
  return 0;
}

void PrintError(std::string_view first, std::string_view second) {
  const auto part = [](std::string_view text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
  const iovec parts[] = {part("bfc: "), part(first), part(second), part("\n")};
  const WriteSignalGuard guard;
  while (writev(STDERR_FILENO, parts, std::size(parts)) < 0 && errno == EINTR) {
  }
}

}  // namespace bfc
