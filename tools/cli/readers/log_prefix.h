// A log's lines apart from their messages: what a paste did to them, and who wrote them and when.
//
// A prefix is the part of a line before the message. Results view it, and are empty if it does not tell.
#ifndef BFC_TOOLS_CLI_READERS_LOG_PREFIX_H_
#define BFC_TOOLS_CLI_READERS_LOG_PREFIX_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace bfc {

// As much of a prefix as is looked at, which keeps a scan linear on text with no line ends.
inline constexpr size_t kPrefixBytes = 512;

// The logger's time in a line's prefix, in microseconds, for comparing lines. A launcher's time is passed over, since
// it may be in another zone.
std::optional<int64_t> LoggedMicros(std::string_view prefix);

// A launcher's mark for the process, and the rank in such a mark.
std::string_view FindRank(std::string_view prefix);
std::optional<int64_t> RankNumber(std::string_view mark);

// The number before "file.cc:123] " in the prefix that glog and abseil write.
std::string_view FindThread(std::string_view prefix);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_LOG_PREFIX_H_
