// The one table of options, and its grammar.
#include "allocator/option_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "allocator/base/align.h"
#include "allocator/base/format.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/core/chunk.h"
#include "allocator/option_text.h"

namespace bfc {
namespace {

constexpr std::array kBackings = {"host", "cuda", "pinned", "managed", "simulated"};
constexpr std::array kGrowths = {"fixed", "regions", "paged"};
constexpr std::array kSplits = {"exact", "classic"};

template <typename Enum, size_t N>
bool ReadName(absl::string_view text, const std::array<const char*, N>& names, Enum& value) {
  for (size_t i = 0; i < N; ++i) {
    value = static_cast<Enum>(i);
    if (absl::EqualsIgnoreCase(text, names[i])) return true;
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
  // Part of a byte is a share that has lost its percent sign.
  if (value >= 0x1p64 || (power == 0 && value != std::floor(value))) return false;
  bytes = static_cast<uint64_t>(value);
  return true;
}

bool Read(absl::string_view text, BackingKind& value) { return ReadName(text, kBackings, value); }
bool Read(absl::string_view text, Growth& value) { return ReadName(text, kGrowths, value); }
bool Read(absl::string_view text, Split& value) { return ReadName(text, kSplits, value); }
bool Read(absl::string_view text, int& value) { return absl::SimpleAtoi(text, &value); }
bool Read(absl::string_view text, uint64_t& value) { return ReadBytes(text, value); }
bool Read(absl::string_view text, bool& value) { return absl::SimpleAtob(text, &value); }

bool Read(absl::string_view text, std::string& value) {
  value = std::string(text);
  return true;
}

bool Read(absl::string_view text, Size& value) {
  return absl::ConsumeSuffix(&text, "%") ? absl::SimpleAtod(text, &value.percent.emplace())
                                         : ReadBytes(text, value.bytes);
}

bool Read(absl::string_view text, std::chrono::nanoseconds& value) {
  absl::Duration duration;
  if (!absl::ParseDuration(absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""}}), &duration)) return false;
  value = absl::ToChronoNanoseconds(duration);
  return true;
}

bool Read(absl::string_view text, TraceParts& value) {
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

bool IsShareOrAtLeast(const Size& size, uint64_t least) {
  if (size.percent) return *size.percent <= 100 && (least == 0 ? *size.percent >= 0 : *size.percent > 0);
  return size.bytes >= least && size.bytes <= kMaxBytes;
}

struct Entry {
  const char* key;
  const char* values;
  bool (*read)(absl::string_view text, Options& options);
  bool (*is_valid)(const Options& options);
  void (*fill)(const Options& from, Options& options);
};

constexpr auto kAny = [](const auto&) { return true; };
constexpr auto kNotNegative = [](std::chrono::nanoseconds time) { return time.count() >= 0; };

template <auto kMember, typename InRange = decltype(kAny)>
constexpr Entry Option(const char* key, const char* values, InRange /*in_range*/ = {}) {
  return {
      key,
      values,
      [](absl::string_view text, Options& options) { return Read(text, (options.*kMember).emplace()); },
      [](const Options& options) { return !(options.*kMember) || InRange()(*(options.*kMember)); },
      [](const Options& from, Options& options) {
        if (!(options.*kMember)) options.*kMember = from.*kMember;
      },
  };
}

constexpr std::array kTable = {
    Option<&Options::backing>("backing", "host, cuda, pinned, managed or simulated"),
    Option<&Options::device>("device", "a CUDA device's ordinal, from 0", [](int device) { return device >= 0; }),
    Option<&Options::name>("name", "the allocator's name in dumps and messages"),
    Option<&Options::limit>("limit", "a size from 256 B to 64 PiB, or a share of the device, such as 8GiB or 80%",
                            [](const Size& size) { return IsShareOrAtLeast(size, kUnit); }),
    Option<&Options::headroom>("headroom", "a size or a share of the device, such as 512MiB or 5%",
                               [](const Size& size) { return IsShareOrAtLeast(size, 0); }),
    Option<&Options::growth>("growth", "fixed, regions or paged"),
    Option<&Options::split>("split", "exact or classic"),
    Option<&Options::two_ended>("two_ended", "true or false"),
    Option<&Options::debug>("debug", "true or false"),
    Option<&Options::history>("history", "a number of snapshots from 0 to 16777216",
                              [](uint64_t entries) { return entries <= 1 << 24; }),
    Option<&Options::retry>("retry", "0, or a time with its unit, such as 50ms or 2s", kNotNegative),
    Option<&Options::dump_dir>("dump_dir", "a folder, or off for no dumps"),
    Option<&Options::max_dumps>("max_dumps", "the number of failures to dump"),
    Option<&Options::max_logs>("max_logs", "the number of failures to print on standard error"),
    Option<&Options::page>("page", "a power of two from 4KiB to 1GiB",
                           [](uint64_t page) { return std::has_single_bit(page) && page >= 4 * kKiB && page <= kGiB; }),
    Option<&Options::capacity>("capacity", "the size of a simulated device, such as 80GiB",
                               [](uint64_t capacity) { return capacity >= kUnit && capacity <= kMaxBytes; }),
    Option<&Options::keep_streams>("keep_streams", "true or false"),
    Option<&Options::stacks>("stacks", "0, or the size from which every block gets a call stack, such as 1MiB"),
    Option<&Options::trace>("trace", "a file that ends in .pb, an XProf log folder, or off"),
    Option<&Options::trace_with>("trace_with", "all, none, or some of steps+labels+work+streams+stacks"),
    Option<&Options::trace_duration>("trace_duration", "0, or a time with its unit, such as 30s", kNotNegative),
    Option<&Options::trace_events>("trace_events", "a number of events from 1 to 67108864",
                                   [](uint64_t events) { return events >= 1 && events <= 1 << 26; }),
};

bool IsKey(absl::string_view word) {
  return std::ranges::any_of(kTable, [word](const Entry& entry) { return word == entry.key; });
}

absl::Status ResolvePaths(Options& options) {
  BFC_RETURN_IF_ERROR(ResolvePathOption("dump_dir", options.dump_dir));
  return ResolvePathOption("trace", options.trace);
}

absl::Status ReadOption(absl::string_view item, Options& options) {
  const size_t equals = item.find('=');
  const absl::string_view key = absl::StripAsciiWhitespace(item.substr(0, equals));
  for (const Entry& entry : kTable) {
    if (!absl::EqualsIgnoreCase(key, entry.key)) continue;
    if (equals == absl::string_view::npos) {
      return absl::InvalidArgumentError(absl::StrCat("option ", entry.key, " needs \"=\" and a value: ", entry.values));
    }
    const absl::string_view value = absl::StripAsciiWhitespace(item.substr(equals + 1));
    if (const std::optional<std::string> swallowed = FindSwallowedOption(item.substr(equals + 1), IsKey)) {
      return absl::InvalidArgumentError(absl::StrCat("option ", entry.key, " cannot be ", Quoted(ToStd(value)),
                                                     ", which would swallow the option ", *swallowed,
                                                     "; options are key=value,key=value with commas between them"));
    }
    if (entry.read(value, options) && entry.is_valid(options)) return ResolvePaths(options);
    return absl::InvalidArgumentError(
        absl::StrCat("option ", entry.key, " cannot be ", Quoted(ToStd(value)), "; it takes ", entry.values));
  }
  const auto append_key = [](std::string* out, const Entry& entry) { out->append(entry.key); };
  return absl::InvalidArgumentError(absl::StrCat("unknown option ", Quoted(ToStd(key)),
                                                 "; options are key=value,key=value with the keys ",
                                                 absl::StrJoin(kTable, ", ", append_key)));
}

}  // namespace

absl::StatusOr<Options> ParseOptions(std::string_view text, Options base) {
  for (const absl::string_view item : absl::StrSplit(ToAbsl(text), ',', absl::SkipWhitespace())) {
    if (absl::Status status = ReadOption(item, base); !status.ok()) return status;
  }
  return base;
}

absl::StatusOr<uint64_t> ParseBytes(std::string_view text) {
  uint64_t bytes = 0;
  if (ReadBytes(ToAbsl(text), bytes)) return bytes;
  return absl::InvalidArgumentError(Quoted(text) + " is not a size, such as 8GiB, 1.5G or 1048576");
}

std::string DescribeOptions() {
  std::string text;
  for (const Entry& entry : kTable) text += Formatted("  %-15s %s\n", entry.key, entry.values);
  return text;
}

absl::StatusOr<Options> CompleteOptions(Options options) {
  const char* variable = options.use_environment ? std::getenv("BFC_OPTIONS") : nullptr;
  absl::StatusOr<Options> defaults = ParseOptions(variable != nullptr ? variable : "");
  if (!defaults.ok()) return absl::InvalidArgumentError(absl::StrCat("BFC_OPTIONS: ", defaults.status().message()));
  // The variable's capacity belongs to the variable's backing.
  if (options.backing.value_or(BackingKind::kSimulated) != BackingKind::kSimulated) defaults->capacity.reset();
  for (const Entry& entry : kTable) {
    entry.fill(*defaults, options);
    if (!entry.is_valid(options)) {
      return absl::InvalidArgumentError(
          absl::StrCat("option ", entry.key, " is out of range; it takes ", entry.values));
    }
  }
  BFC_RETURN_IF_ERROR(ResolvePaths(options));
  return options;
}

std::string NameOf(BackingKind value) { return kBackings.at(static_cast<size_t>(value)); }
std::string NameOf(Growth value) { return kGrowths.at(static_cast<size_t>(value)); }
std::string NameOf(Split value) { return kSplits.at(static_cast<size_t>(value)); }

}  // namespace bfc
