// Reads a log line's prefix, the part before the message, to tell who wrote the line and when.
//
// A launcher such as mpirun or torchrun puts a tag for the process first, and the logger adds its time and thread.
// Results point into the prefix, and are empty if it lacks the fact. Any thread may call these functions.
#ifndef BFC_TOOLS_CLI_READERS_LOG_PREFIX_H_
#define BFC_TOOLS_CLI_READERS_LOG_PREFIX_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace bfc {

// The most of a prefix that is examined. The bound keeps a scan linear on text with no line ends.
inline constexpr size_t kPrefixBytes = 512;

// The logger's time in a line's prefix, in microseconds, for comparing lines. A launcher's time is ignored, since
// it may be in another zone.
std::optional<int64_t> LoggedMicros(std::string_view prefix);

// The launcher's tag for the process, such as "[rank3]" or "[1,3]", and the rank in such a tag.
std::string_view FindRankTag(std::string_view prefix);
std::optional<int64_t> RankNumber(std::string_view tag);

// The number before "file.cc:123] " in the prefix that glog and abseil write.
std::string_view FindThread(std::string_view prefix);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_LOG_PREFIX_H_
