// Reads a command's file, and chooses among its records as --select asks.
#ifndef BFC_TOOLS_CLI_SELECTION_H_
#define BFC_TOOLS_CLI_SELECTION_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cli/readers/document.h"

namespace bfc {

struct Input {
  Document document;
  // Indexes into `document.records`, ascending. Never empty.
  std::vector<size_t> selected;
};

// `select` is an allocator's name, a record's number from 0, or empty for every record.
absl::StatusOr<Input> ReadInput(const std::string& path, const std::string& select);

// Of the selected records, the first of those that use the most memory.
size_t LargestRecord(const Input& input);

// The numbers and names that --select takes.
std::string ListRecords(const Document& document);

// Tells the user that `chosen` was one of several. Empty if it was not.
std::string DescribeChoice(const Input& input, size_t chosen);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_SELECTION_H_
