#include "allocator/options/option_values.h"

#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "allocator/base/text.h"
#include "allocator/dump/backing_kinds.h"

namespace bfc {
namespace {

// Each is in the order of its enum's values.
constexpr std::array kGrowths = {"fixed", "regions", "paged"};
constexpr std::array kSplits = {"exact", "classic"};

template <typename Enum, typename Rows, typename GetName = std::identity>
bool ReadName(absl::string_view text, const Rows& rows, Enum& value, GetName get_name = {}) {
  for (size_t i = 0; i < rows.size(); ++i) {
    value = static_cast<Enum>(i);
    if (absl::EqualsIgnoreCase(text, ToAbsl(std::invoke(get_name, rows[i])))) return true;
  }
  return false;
}

bool ReadBytes(absl::string_view text, uint64_t& bytes) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const size_t unit_start = lower.find_last_of("0123456789.") + 1;
  const std::string number = lower.substr(0, unit_start);
  absl::string_view unit = absl::StripLeadingAsciiWhitespace(absl::string_view(lower).substr(unit_start));
  const size_t power = unit.empty() ? 0 : absl::string_view("kmgtp").find(unit.front()) + 1;
  if (power != 0) unit.remove_prefix(absl::StartsWith(unit.substr(1), "i") ? 2 : 1);
  if (!(unit.empty() || unit == "b" || unit == "byte" || unit == "bytes")) return false;
  if (number.find_first_not_of("0123456789.e+") != std::string::npos) return false;

  if (power == 0 && absl::SimpleAtoi(number, &bytes)) return true;
  double value = 0;
  if (!absl::SimpleAtod(number, &value)) return false;
  value = std::ldexp(value, static_cast<int>(10 * power));
  // A fraction of a byte, as in "limit=0.8", is most likely a share without its percent sign.
  if (value >= 0x1p64 || (power == 0 && value != std::floor(value))) return false;
  bytes = static_cast<uint64_t>(value);
  return true;
}

}  // namespace

bool ReadValue(absl::string_view text, BackingKind& value) {
  return ReadName(text, kBackingKinds, value, &BackingFacts::name);
}
bool ReadValue(absl::string_view text, Growth& value) { return ReadName(text, kGrowths, value); }
bool ReadValue(absl::string_view text, Split& value) { return ReadName(text, kSplits, value); }
bool ReadValue(absl::string_view text, int& value) { return absl::SimpleAtoi(text, &value); }
bool ReadValue(absl::string_view text, uint64_t& value) { return ReadBytes(text, value); }
bool ReadValue(absl::string_view text, bool& value) { return absl::SimpleAtob(text, &value); }

bool ReadValue(absl::string_view text, std::string& value) {
  value = std::string(text);
  return true;
}

bool ReadValue(absl::string_view text, Size& value) {
  return absl::ConsumeSuffix(&text, "%") ? absl::SimpleAtod(text, &value.percent.emplace())
                                         : ReadBytes(text, value.bytes);
}

bool ReadValue(absl::string_view text, std::chrono::nanoseconds& value) {
  absl::Duration duration;
  if (!absl::ParseDuration(absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""}}), &duration)) return false;
  value = absl::ToChronoNanoseconds(duration);
  return true;
}

bool ReadValue(absl::string_view text, TraceParts& value) {
  for (const absl::string_view word : absl::StrSplit(text, '+', absl::SkipWhitespace())) {
    const std::string part = absl::AsciiStrToLower(absl::StripAsciiWhitespace(word));
    bool known = part == "none";
    for (const auto& [name, on] : {std::pair("steps", &value.steps),
                                   {"labels", &value.labels},
                                   {"work", &value.work},
                                   {"streams", &value.streams},
                                   {"stacks", &value.stacks}}) {
      if (part == name || part == "all") known = *on = true;
    }
    if (!known) return false;
  }
  return true;
}

std::string NameOf(BackingKind value) { return std::string(FactsOfBacking(value).name); }
std::string NameOf(Growth value) { return kGrowths.at(static_cast<size_t>(value)); }
std::string NameOf(Split value) { return kSplits.at(static_cast<size_t>(value)); }

}  // namespace bfc
