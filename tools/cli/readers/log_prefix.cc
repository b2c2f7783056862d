#include "tools/cli/readers/log_prefix.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "allocator/base/text.h"
#include "re2/re2.h"
#include "tools/cli/readers/scan.h"

namespace bfc {

std::optional<int64_t> LoggedMicros(std::string_view prefix) {
  constexpr size_t kNone = std::string_view::npos;
  prefix = prefix.substr(0, kPrefixBytes);
  // "2024-01-31 10:00:00.000001: I", or "I0131 10:00:00.000001", whose seconds may count from 1970.
  for (size_t colon = prefix.find(':', 8); colon != kNone; colon = prefix.find(':', colon + 1)) {
    if (prefix[colon - 3] != ' ' || colon + 4 >= prefix.size() || prefix[colon + 3] != ':') continue;
    const size_t point = prefix.find('.', colon);
    if (point == kNone || point > colon + 14 || point + 7 > prefix.size()) continue;
    const bool dated = prefix[colon - 6] == '-';
    if (dated ? !prefix.substr(point + 7).starts_with(": ") : !Contains("IWEF", prefix.substr(colon - 8, 1))) continue;
    uint64_t month = 0, day = 0, hour = 0, minute = 0, second = 0, micros = 0;
    if (ParseNumber(prefix.substr(colon - (dated ? 8 : 7), 2), month) &&
        ParseNumber(prefix.substr(colon - 5, 2), day) && ParseNumber(prefix.substr(colon - 2, 2), hour) &&
        ParseNumber(prefix.substr(colon + 1, 2), minute) &&
        ParseNumber(prefix.substr(colon + 4, point - colon - 4), second) &&
        ParseNumber(prefix.substr(point + 1, 6), micros)) {
      return static_cast<int64_t>(((((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second) * 1'000'000 +
                                  micros);
    }
  }
  return std::nullopt;
}

std::string_view FindRankTag(std::string_view prefix) {
  // mpirun's tag may follow a time or a progress bar.
  if (const size_t end = prefix.rfind("]<std"); end != std::string_view::npos) {
    const size_t start = prefix.rfind('[', end);
    if (start != std::string_view::npos) return prefix.substr(start, end + 1 - start);
  }
  // torchrun, MPICH, Ray, Slurm and pdsh, and Docker Compose.
  static const RE2& tag =
      *new RE2(R"(\[[\w/-]*[ \t]*\d+(?:,\d+)?\]|\([^()]*pid=\d+[^()]*\)|[\w.-]*\d(?::[ \t]+|[ \t]+\|))", RE2::Latin1);
  prefix.remove_prefix(std::min(prefix.find_first_not_of(" \t>"), prefix.size()));
  re2::StringPiece found;
  if (!tag.Match({prefix.data(), prefix.size()}, 0, prefix.size(), RE2::ANCHOR_START, &found, 1)) return {};
  return prefix.substr(0, found.size());
}

std::string_view FindThread(std::string_view prefix) {
  const size_t bracket = prefix.find_last_not_of(' ');
  if (bracket == std::string_view::npos || prefix[bracket] != ']') return {};
  const size_t file = prefix.rfind(' ', bracket);
  if (file == std::string_view::npos || file == 0) return {};
  const std::string_view before = prefix.substr(0, file);
  const size_t space = before.find_last_not_of("0123456789");
  return space != std::string_view::npos && before[space] == ' ' ? before.substr(space + 1) : std::string_view();
}

std::optional<int64_t> RankNumber(std::string_view tag) {
  if (tag.starts_with('(')) return std::nullopt;  // A process id.
  constexpr std::string_view kDigits = "0123456789";
  tag = tag.substr(0, tag.find_last_of(kDigits) + 1);
  const std::string_view before = tag.substr(0, tag.find_last_not_of(kDigits) + 1);
  // The digits that end a host's name are not a rank.
  if (!before.empty() && !before.starts_with('[')) return std::nullopt;
  int64_t rank = 0;
  return absl::SimpleAtoi(ToAbsl(tag.substr(before.size())), &rank) ? std::optional(rank) : std::nullopt;
}

}  // namespace bfc
