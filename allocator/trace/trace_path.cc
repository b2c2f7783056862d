#include "allocator/trace/trace_path.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "absl/base/macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "allocator/base/process.h"
#include "allocator/base/text.h"

namespace bfc {

absl::StatusOr<std::string> PrepareTracePath(const std::string& destination, const std::string& allocator_name) {
  if (destination.empty()) return absl::InvalidArgumentError("the trace's path is empty");
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(destination, error);
  if (!error && !destination.ends_with(".pb")) {
    static std::atomic<int> serial = 0;
    path = path / "plugins/profile" / absl::FormatTime("%Y_%m_%d_%H_%M_%S", absl::Now(), absl::LocalTimeZone());
    std::filesystem::create_directories(path, error);
    path /= absl::StrCat(FileNamePart(HostName()), "-", getpid(), "-", serial++, "-", FileNamePart(allocator_name),
                         ".xplane.pb");
  }
  int code = error.value();
  if (code == 0 && access((path.parent_path() / ".").c_str(), W_OK) != 0) code = errno;
  if (code == 0 && std::filesystem::is_directory(path, error)) code = EISDIR;
  if (code != 0) return absl::ErrnoToStatus(code, "cannot write a trace to " + Quoted(destination, PATH_MAX));
  return path.string();
}

std::string NumberedTracePath(const std::string& path, int number) {
  ABSL_ASSERT(path.ends_with(".pb"));
  const size_t stem = path.size() - std::string_view(path.ends_with(".xplane.pb") ? ".xplane.pb" : ".pb").size();
  const std::optional<int64_t> rank = JobRank();
  return absl::StrCat(path.substr(0, stem), rank ? absl::StrCat(".rank", *rank) : "",
                      number > 1 ? absl::StrCat(".", number) : "", path.substr(stem));
}

std::string ReserveTracePath(const std::string& path) {
  // Claims go on a lock-free list that is never freed. A mutex would not do, because a fork could leave it locked.
  struct Claim {
    std::string path;
    const Claim* earlier;
  };
  static std::atomic<const Claim*> latest = nullptr;
  auto* const claim = new Claim{path, latest.load()};
  while (!latest.compare_exchange_weak(claim->earlier, claim)) {
  }
  int number = 0;
  for (const Claim* other = claim; other != nullptr; other = other->earlier) number += other->path == path ? 1 : 0;

  return NumberedTracePath(path, number);
}

}  // namespace bfc
