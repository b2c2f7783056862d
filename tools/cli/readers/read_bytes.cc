#include "tools/cli/readers/read_bytes.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tools/cli/readers/errors.h"

namespace bfc {

absl::StatusOr<std::string> ReadBytes(const std::string& path, uint64_t max_bytes) {
  const bool from_stdin = path == "-";
  std::filebuf file;
  if (!from_stdin && file.open(path, std::ios::in) == nullptr) return absl::ErrnoToStatus(errno, "cannot open");

  // A regular file has a size, so one that is too large is refused unread. A pipe has none.
  std::string bytes;
  std::error_code no_size;
  if (const uint64_t size = std::filesystem::file_size(from_stdin ? "/dev/stdin" : path, no_size); !no_size) {
    if (size > max_bytes) return TooLarge("the file", max_bytes);
    bytes.reserve(size);
  }
  std::istream in(from_stdin ? std::cin.rdbuf() : &file);
  for (std::string buffer(64 * kKiB, '\0'); in.good();) {
    in.read(buffer.data(), std::ssize(buffer));
    // std::cin reads through C's stdin, and takes an error there for the end of the file.
    if (in.bad() || (from_stdin && std::ferror(stdin) != 0)) return absl::ErrnoToStatus(errno, "cannot read");
    if (bytes.size() + in.gcount() > max_bytes) return TooLarge("the input", max_bytes);
    bytes.append(buffer, 0, in.gcount());
  }
  return bytes;
}

}  // namespace bfc
