#include "allocator/options/option_text.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "allocator/base/text.h"
#include "bfc/options.h"

namespace bfc {
namespace {

// A pool that silently loses its limit takes the whole device, so this key is also looked for when misspelt.
constexpr absl::string_view kLimit = "limit";

// What other programs put between options. Bytes past ASCII include the wide comma and the no-break space.
bool IsSeparator(char c) {
  return absl::ascii_isspace(c) || absl::StrContains(";:|&", c) || static_cast<unsigned char>(c) >= 0x80;
}

// What joins the parts of a generated path, as in "/runs/batch=8_limit=1GiB".
bool IsJoiner(char c) { return absl::StrContains("/_-.", c); }

// The word is "limit", but for at most one letter that is missing, added, wrong or swapped with the next.
bool ResemblesLimit(absl::string_view word) {
  const size_t same = std::ranges::mismatch(word, kLimit).in1 - word.begin();
  const absl::string_view typed = word.substr(same);
  const absl::string_view meant = kLimit.substr(same);
  const auto rests_match = [&](size_t of_typed, size_t of_meant) {
    return absl::ClippedSubstr(typed, of_typed) == absl::ClippedSubstr(meant, of_meant);
  };
  if (rests_match(0, 1) || rests_match(1, 0) || rests_match(1, 1)) return true;
  return typed.size() >= 2 && meant.size() >= 2 && typed[0] == meant[1] && typed[1] == meant[0] && rests_match(2, 2);
}

// Finds a limit with the wrong punctuation, as in "/dumps limit 1GiB", "/dumps limit:80%" and "/dumpslimit=1GiB".
// The size must have a unit, so that a name such as "rate limit 5" is left alone.
bool EndsWithALimit(absl::string_view text) {
  const size_t start = text.rfind(kLimit);
  if (start == absl::string_view::npos || start == 0 || IsJoiner(text[start - 1])) return false;
  const size_t after = start + kLimit.size();
  const size_t size_start = text.find_first_not_of(" =:", after);
  if (size_start == after || size_start == absl::string_view::npos) return false;
  absl::string_view size = absl::StripTrailingAsciiWhitespace(text.substr(size_start));
  const bool has_unit = absl::ConsumeSuffix(&size, "%") || (!size.empty() && absl::ascii_isalpha(size.back()));
  return has_unit && ParseBytes(ToStd(size)).ok();
}

bool IsOneOf(absl::string_view text, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [text](const char* word) { return absl::EqualsIgnoreCase(text, word); });
}

}  // namespace

std::optional<std::string> FindSwallowedOption(absl::string_view value,
                                               absl::FunctionRef<bool(absl::string_view)> is_key) {
  const std::string lower = absl::AsciiStrToLower(value);
  const absl::string_view text = lower;
  for (size_t equals = text.find('='); equals != absl::string_view::npos; equals = text.find('=', equals + 1)) {
    absl::string_view before = absl::StripTrailingAsciiWhitespace(text.substr(0, equals));
    const absl::string_view word = before.substr(before.find_last_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") + 1);
    before.remove_suffix(word.size());
    if (absl::EndsWith(before, " --")) before.remove_suffix(2);
    const bool is_separated = !before.empty() && IsSeparator(before.back());
    if (is_separated && (is_key(word) || ResemblesLimit(word))) return std::string(word);
    if (word == kLimit && (before.empty() || !IsJoiner(before.back()))) return std::string(word);
  }
  return EndsWithALimit(text) ? std::optional(std::string(kLimit)) : std::nullopt;
}

absl::Status ResolvePathOption(const char* key, std::optional<std::string>& path) {
  if (!path) return absl::OkStatus();
  const auto refuse = [&](const char* why) {
    return absl::InvalidArgumentError(absl::StrCat("option ", key, " cannot be ", Quoted(*path), "; ", why));
  };
  if (IsOneOf(*path, {"", "off", "false", "0", "no", "n", "none", "null", "nil", "disable", "disabled"})) {
    path->clear();
    return absl::OkStatus();
  }
  if (IsOneOf(*path, {"on", "true", "1", "yes", "y", "enable", "enabled"})) {
    return refuse("it takes a path, or off. For a folder of that name, start with ./");
  }
  if (absl::StrContains(*path, '\0')) return refuse("a path has no null byte");
  if (*path == "~" || path->starts_with("~/")) {
    const char* const home = std::getenv("HOME");
    if (home == nullptr || home[0] != '/') return refuse("HOME is not set to a folder");
    path->replace(0, 1, home);
  } else if (absl::StrContains("~$\"'", path->front())) {
    return refuse("quotes, variables and ~user need a shell. For a folder of that name, start with ./");
  }
  return absl::OkStatus();
}

}  // namespace bfc
