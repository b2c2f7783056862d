// libFuzzer's entry point for the readers. BFC_FUZZ_READER names a row of the table of formats, whose reader then gets
// every input, or is "any" for the whole path through unwrapping and recognition.
//
// Any input must give either a document that keeps its invariants or an error that is one line, safe on a terminal.
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "tests/fuzz/require.h"
#include "tests/readers/invariants.h"
#include "tools/cli/readers/formats.h"

namespace bfc {
namespace {

absl::StatusOr<Document> ReadWithChosenReader(std::string bytes) {
  static const char* const name = std::getenv("BFC_FUZZ_READER");
  if (name == nullptr || std::string_view(name) == "any") return ParseDocument(std::move(bytes));
  Input input(std::move(bytes));
  for (const FileFormat& format : AllFormats()) {
    if (format.name == name) return format.read(input);
  }
  Die(__FILE__, __LINE__, "BFC_FUZZ_READER names no reader");
}

}  // namespace
}  // namespace bfc

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::StatusOr<bfc::Document> document = bfc::ReadWithChosenReader({data, data + size});
  if (document.ok()) {
    if (const char* error = bfc::CheckDocument(*document)) bfc::Die(__FILE__, __LINE__, error);
  } else if (const std::string error(document.status().message()); error.empty() || bfc::Printable(error) != error) {
    bfc::Die(__FILE__, __LINE__, "the error is not printable: " + bfc::Printable(error));
  }
  return 0;
}
