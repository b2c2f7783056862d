#include "tools/cli/readers/paste.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "re2/re2.h"
#include "tools/cli/readers/log_prefix.h"
#include "tools/cli/readers/scan.h"

namespace bfc {
namespace {

std::string_view TakeLine(std::string_view& text) {
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

// Whether `line` is a new one, and not the rest of the line that began with `first`.
bool StartsLine(std::string_view line, std::string_view first) {
  constexpr size_t kCompared = 12;
  if (line.empty() || LoggedMicros(line)) return true;
  for (const std::string_view opening : {"Current alloc", "If the cause", "Limit:", "...", "[..."}) {
    if (line.starts_with(opening)) return true;
  }
  const auto shape = [](char c) { return absl::ascii_isdigit(c) ? '0' : c == 'W' || c == 'E' ? 'I' : c; };
  return line.size() >= kCompared && first.size() >= kCompared &&
         std::equal(line.begin(), line.begin() + kCompared, first.begin(),
                    [&](char a, char b) { return shape(a) == shape(b); });
}

// A terminal wraps lines at its width, even within a number. The width is taken to be the length of the allocator's
// longest line, and a line of that length was wrapped if the next one has no logger's prefix. Returns the offset at
// which the text of each wrapped line ends.
std::vector<size_t> FindWraps(std::string_view text) {
  constexpr size_t kNarrowest = 40, kWidest = 400;
  size_t width = 0;
  for (std::string_view rest = text; !rest.empty() && width <= kWidest;) {
    const std::string_view line = TakeLine(rest);
    if (line.size() > width && (Contains(line, "bfc_allocator") || Contains(line, "Chunks"))) width = line.size();
  }
  if (width < kNarrowest || width > kWidest) return {};

  std::vector<size_t> breaks;
  std::string_view first, previous;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = TakeLine(rest);
    if (previous.size() == width && line.size() <= width && !StartsLine(line, first)) {
      breaks.push_back(previous.data() + width - text.data());
    } else {
      first = line;
    }
    previous = line;
  }
  if (breaks.size() < 2) breaks.clear();  // One such line may be chance.
  return breaks;
}

// Moves each break to the end of the joined line instead of removing it, so that later lines keep their numbers.
void JoinWraps(const std::vector<size_t>& breaks, std::string& text) {
  for (size_t i = 0; i < breaks.size();) {
    size_t out = breaks[i], end = breaks[i];
    size_t moved = 0;
    for (; i < breaks.size() && breaks[i] == end; ++i, ++moved) {
      std::string_view rest = std::string_view(text).substr(text.find('\n', end) + 1);
      const std::string_view piece = TakeLine(rest);
      end = piece.data() + piece.size() - text.data();
      out = std::copy(piece.begin(), piece.end(), text.data() + out) - text.data();
    }
    std::fill(text.data() + out, text.data() + end - moved, '\r');
    std::fill(text.data() + end - moved, text.data() + end, '\n');
  }
}

}  // namespace

std::unique_ptr<std::string> CleanPaste(std::string_view text) {
  static const RE2& colour = *new RE2(R"(\x1b\[[0-9;?]*[A-Za-z])", RE2::Latin1);
  static const RE2& line_break = *new RE2(R"(<[bB][rR][ \t]*/?>(?:\r?\n)?)", RE2::Latin1);
  std::unique_ptr<std::string> copy;
  const auto current = [&] { return copy ? std::string_view(*copy) : text; };
  const auto has = [&](std::string_view part) { return Contains(current(), part); };
  const auto edit = [&] {
    if (!copy) copy = std::make_unique<std::string>(text);
    return copy.get();
  };
  if (has("\x1b")) RE2::GlobalReplace(edit(), colour, "");
  if (has("\xc2\xa0")) absl::StrReplaceAll({{"\xc2\xa0", " "}}, edit());
  if (has("<br") || has("<BR")) RE2::GlobalReplace(edit(), line_break, "\n");
  if (has("&") || has("\\_")) {
    absl::StrReplaceAll({{"&nbsp;", " "}, {"&lt;", "<"}, {"&gt;", ">"}, {"\\_", "_"}, {"\\*", "*"}}, edit());
  }
  if (const std::vector<size_t> breaks = FindWraps(current()); !breaks.empty()) JoinWraps(breaks, *edit());
  return copy;
}

}  // namespace bfc
