// CsvReader: a cursor over the rows of a CSV file, as programs and spreadsheets write it. It knows no column's meaning.
//
// The delimiter is not guessed from the data: it is the one under which a row has the columns that the caller expects.
// No packaged CSV library does that, or gives the line of a bad field, which is why the splitting is done here.
// Fields point into the text, which must outlive them. Not thread-safe.
#ifndef BFC_TOOLS_CLI_READERS_CSV_H_
#define BFC_TOOLS_CLI_READERS_CSV_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace bfc {

class CsvReader {
 public:
  static constexpr size_t kHeaderSearchBytes = 64 << 10;

  // Looks among the first lines for a header that has at least `matches` of `names`, in any order and case and
  // with any usual delimiter. The cursor is then on the header.
  static std::optional<CsvReader> Open(std::string_view text, absl::Span<const std::string_view> names, size_t matches);

  // The index of the column with that name, if there is one. Two such columns are an error.
  absl::StatusOr<std::optional<size_t>> Column(std::string_view name) const;

  // Moves to the next row that is not blank, a comment or the header again, and returns false at the end.
  // It is an error if the row has fewer than `min_fields`, or has text to the right of the header's last column.
  absl::StatusOr<bool> Next(size_t min_fields);

  // Without outer spaces and quotes, but with inner quotes still doubled. Empty if the row has no such field.
  std::string_view Field(std::optional<size_t> column) const {
    return column && *column < fields_.size() ? fields_[*column] : std::string_view();
  }
  // Like Field, but with each doubled quote made single. The result is valid until the next call.
  std::string_view Text(std::optional<size_t> column);
  // Takes plain digits, hex after "0x", and a spreadsheet's forms: 1,024 and 1024.00 and 1.024E+03.
  absl::StatusOr<uint64_t> Number(size_t column);
  // Whether any number so far had an exponent in place of its last digits.
  bool saw_rounded_number() const { return saw_rounded_number_; }

  // An error that names the current row's line.
  absl::Status Error(std::string_view cause) const;

 private:
  CsvReader(std::string_view text, char delimiter) : text_(text), delimiter_(delimiter) {}

  absl::Status SplitRow();
  absl::Status TakeQuotedField();
  bool AtFieldEnd() const;
  void SkipSpaces();

  std::string_view text_;
  char delimiter_;
  size_t position_ = 0;
  uint64_t line_ = 0;
  uint64_t next_line_ = 1;
  std::vector<std::string_view> header_;
  std::vector<std::string_view> fields_;
  size_t last_row_fields_ = 0;
  std::string unquoted_;
  bool saw_rounded_number_ = false;
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_CSV_H_
