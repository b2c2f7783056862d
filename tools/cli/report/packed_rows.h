// PackedRows: a table of numbers for the report's page, as base-128 varints in base64. That is several times smaller
// than JSON arrays, and quicker for a browser to read. unpackColumns in page/data.js decodes it.
//
// The width is not stored, so every row must have the number of columns that the page expects. Not thread-safe.
#ifndef BFC_TOOLS_CLI_REPORT_PACKED_ROWS_H_
#define BFC_TOOLS_CLI_REPORT_PACKED_ROWS_H_

#include <cstdint>
#include <initializer_list>
#include <string>

#include "absl/strings/escaping.h"
#include "tools/cli/json/json_writer.h"

namespace bfc {

class PackedRows {
 public:
  void Add(std::initializer_list<uint64_t> row) {
    for (uint64_t value : row) {
      for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
      bytes_ += static_cast<char>(value);
    }
    ++rows_;
  }

  void Write(JsonWriter& json) const {
    json.Object([&] {
      json.Member("rows", rows_);
      json.Member("varints", absl::Base64Escape(bytes_));
    });
  }

 private:
  std::string bytes_;
  uint64_t rows_ = 0;
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_REPORT_PACKED_ROWS_H_
