#include "tools/cli/readers/csv.h"

#include <algorithm>
#include <utility>

#include "absl/base/macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "re2/re2.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/scan.h"

namespace bfc {
namespace {

// Room for a title and notes above the header.
constexpr size_t kHeaderSearchRows = 50;
constexpr size_t kMaxFields = 16384;

bool SameName(std::string_view a, std::string_view b) { return absl::EqualsIgnoreCase(ToAbsl(a), ToAbsl(b)); }

// A Markdown code fence counts as a comment, since pastes often come inside one.
bool IsComment(std::string_view line) { return line.starts_with('#') || line.starts_with("```"); }

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  while (!text.empty()) {
    if (text.front() == ' ' || text.front() == '\t') {
      text.remove_prefix(1);
    } else if (text.back() == ' ' || text.back() == '\t') {
      text.remove_suffix(1);
    } else if (text.starts_with(kNoBreakSpace)) {
      text.remove_prefix(kNoBreakSpace.size());
    } else if (text.ends_with(kNoBreakSpace)) {
      text.remove_suffix(kNoBreakSpace.size());
    } else {
      break;
    }
  }
  return text;
}

struct WholeNumber {
  std::string digits;
  bool rounded = false;  // The exponent stood for digits that the text does not give.
};

// Parses `text` under one convention for decimal and grouping marks, and gives nothing unless it is a whole number. The
// groups of `form` are the integer part, the fraction and the exponent.
std::optional<WholeNumber> ParseWholeNumber(const RE2& form, std::string_view text) {
  std::string digits, fraction, exponent;
  if (!RE2::FullMatch({text.data(), text.size()}, form, &digits, &fraction, &exponent)) return std::nullopt;
  std::erase_if(digits, [](char c) { return c < '0' || c > '9'; });
  uint64_t shift = 0;
  ParseNumber(exponent, shift);
  if (fraction.find_first_not_of('0', shift) != std::string::npos) return std::nullopt;
  const bool rounded = shift > fraction.size();
  fraction.resize(shift, '0');
  return WholeNumber{digits + fraction, rounded};
}

std::string NumberForm(const char* decimal_mark, const char* group_mark) {
  return absl::StrCat(R"(\+?(\d+|[1-9]\d{0,2}(?:(?:[ '_\x{a0}\x{202f}\x{2009}\x{2019})", group_mark, R"(])\d{3})+))",
                      "(?:[", decimal_mark, R"(](\d*))?(?:[eE]\+?(\d{1,2}))?)");
}

}  // namespace

std::optional<CsvReader> CsvReader::Open(std::string_view text, absl::Span<const std::string_view> names,
                                         size_t matches) {
  ABSL_ASSERT(matches != 0);  // Otherwise an empty row would pass for the header.
  const std::string_view start = text.substr(0, kHeaderSearchBytes);
  for (const char delimiter : {',', ';', '\t', '|'}) {
    if (start.find(delimiter) == std::string_view::npos) continue;
    CsvReader reader(start, delimiter);
    for (size_t row = 0; row < kHeaderSearchRows && reader.position_ < reader.text_.size(); ++row) {
      if (!reader.SplitRow().ok()) break;
      const auto in_row = [&reader](std::string_view name) {
        return std::any_of(reader.fields_.begin(), reader.fields_.end(),
                           [name](std::string_view field) { return SameName(field, name); });
      };
      if (static_cast<size_t>(std::count_if(names.begin(), names.end(), in_row)) < matches) continue;
      reader.text_ = text;
      reader.header_ = reader.fields_;
      while (reader.header_.back().empty()) reader.header_.pop_back();
      reader.last_row_fields_ = reader.header_.size();
      return reader;
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<size_t>> CsvReader::Column(std::string_view name) const {
  std::optional<size_t> column;
  for (size_t i = 0; i < header_.size(); ++i) {
    if (!SameName(header_[i], name)) continue;
    if (column) return Error("the header has two columns named " + Quoted(name));
    column = i;
  }
  return column;
}

bool CsvReader::AtFieldEnd() const {
  if (position_ == text_.size()) return true;
  const char c = text_[position_];
  return c == delimiter_ || c == '\n' || c == '\r';
}

void CsvReader::SkipSpaces() {
  while (position_ < text_.size() && text_[position_] == ' ') ++position_;
}

absl::Status CsvReader::TakeQuotedField() {
  ABSL_ASSERT(text_[position_] == '"');
  const size_t start = ++position_;
  while (true) {
    position_ = text_.find('"', position_);
    if (position_ == std::string_view::npos) return Error("a quote is never closed; the file may be truncated");
    ++position_;
    if (position_ == text_.size() || text_[position_] != '"') break;
    ++position_;
  }
  const std::string_view field = text_.substr(start, position_ - 1 - start);
  next_line_ += std::count(field.begin(), field.end(), '\n');
  fields_.push_back(Trim(field));
  SkipSpaces();
  return AtFieldEnd() ? absl::OkStatus() : Error("text follows a closing quote");
}

absl::Status CsvReader::SplitRow() {
  fields_.clear();
  line_ = next_line_++;
  while (true) {
    if (fields_.size() == kMaxFields) return Error(absl::StrCat("the row has over ", kMaxFields, " fields"));
    SkipSpaces();
    if (position_ < text_.size() && text_[position_] == '"') {
      BFC_RETURN_IF_ERROR(TakeQuotedField());
    } else {
      const size_t start = position_;
      while (!AtFieldEnd()) ++position_;
      fields_.push_back(Trim(text_.substr(start, position_ - start)));
    }
    if (position_ == text_.size()) break;
    const char end = text_[position_++];
    if (end == delimiter_) continue;
    if (end == '\r' && position_ < text_.size() && text_[position_] == '\n') ++position_;
    break;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> CsvReader::Next(size_t min_fields) {
  const auto blank_from = [this](size_t first) {
    return std::all_of(fields_.begin() + first, fields_.end(), [](std::string_view field) { return field.empty(); });
  };
  while (position_ < text_.size()) {
    BFC_RETURN_IF_ERROR(SplitRow());
    const size_t count = fields_.size();
    if (blank_from(0) || (count == 1 && IsComment(fields_[0]))) continue;
    if (count >= header_.size() && std::equal(header_.begin(), header_.end(), fields_.begin())) continue;

    // A last row that has no line end and is shorter than the one before it may have been cut in the middle of a
    // number.
    const bool no_line_end = position_ == text_.size() && text_.back() != '\n' && text_.back() != '\r';
    const bool truncated = no_line_end && count < std::min(last_row_fields_, header_.size());
    if (count < min_fields || truncated || (count > header_.size() && !blank_from(header_.size()))) {
      return Error(absl::StrCat("the row has ", Counted(count, "field"), " and the header has ", header_.size(),
                                truncated ? "; the file may be truncated" : ""));
    }
    last_row_fields_ = count;
    return true;
  }
  return false;
}

std::string_view CsvReader::Text(std::optional<size_t> column) {
  const std::string_view field = Field(column);
  if (field.find('"') == std::string_view::npos) return field;
  unquoted_ = absl::StrReplaceAll(ToAbsl(field), {{"\"\"", "\""}});
  return unquoted_;
}

absl::StatusOr<uint64_t> CsvReader::Number(size_t column) {
  ABSL_ASSERT(column < header_.size());
  const std::string_view text = Field(column);
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  uint64_t value = 0;
  if (hex ? ParseNumber(text.substr(2), value, 16) : ParseNumber(text, value)) return value;

  const auto error = [&](std::string_view cause) {
    return Error(absl::StrCat(Printable(header_[column]), " is ", Quoted(text), ", which ", ToAbsl(cause)));
  };
  static const RE2& point_form = *new RE2(NumberForm(".", ","));
  static const RE2& comma_form = *new RE2(NumberForm(",", "."));
  std::optional<WholeNumber> number = ParseWholeNumber(point_form, text);
  // Spreadsheets that write a decimal comma never separate fields with commas. So only a file with another delimiter
  // can have numbers in that form.
  if (auto other = delimiter_ == ',' ? std::nullopt : ParseWholeNumber(comma_form, text)) {
    if (number && number->digits != other->digits) {
      return error(absl::StrCat("could mean ", number->digits, " or ", other->digits, "; save it as plain digits"));
    }
    number = std::move(other);
  }
  if (!number) return error("is not a whole number of 0 or more");
  if (!ParseNumber(number->digits, value)) return error("is too large for 64 bits");
  saw_rounded_number_ |= number->rounded;
  return value;
}

absl::Status CsvReader::Error(std::string_view cause) const { return BadInput("line ", line_, ": ", ToAbsl(cause)); }

}  // namespace bfc
