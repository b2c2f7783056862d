// libFuzzer's entry point for each reader, of which BFC_FUZZ_READER names one.
//
// Any input must give either a document that keeps its invariants or an error that is one line, safe on a terminal.
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

#include "tests/fuzz/require.h"
#include "tests/readers/invariants.h"
#include "tools/cli/readers/csv_traces.h"
#include "tools/cli/readers/dump_text.h"
#include "tools/cli/readers/memory_dump_reader.h"
#include "tools/cli/readers/oom_log.h"
#include "tools/cli/readers/perfetto_trace.h"
#include "tools/cli/readers/torch_snapshot.h"
#include "tools/cli/readers/xspace_profile.h"

namespace bfc {
namespace {

using Reader = absl::StatusOr<Document> (*)(std::string_view bytes);

template <absl::StatusOr<ValueTree> (*kParse)(std::string_view)>
absl::StatusOr<Document> ReadSnapshot(std::string_view bytes) {
  const absl::StatusOr<ValueTree> tree = kParse(bytes);
  if (!tree.ok()) return tree.status();
  return ReadTorchSnapshot(*tree, bytes.size());
}

absl::StatusOr<Document> ReadDumpText(std::string_view bytes) {
  const absl::StatusOr<std::string> message = DumpFromText(std::string(bytes));
  if (!message.ok()) return message.status();
  return ReadMemoryDump(*message);
}

absl::StatusOr<Document> ReadPerfetto(std::string_view bytes) {
  const absl::StatusOr<ValueTree> tree = ParseJson(bytes);
  if (!tree.ok()) return tree.status();
  return ReadPerfettoTrace(*tree);
}

Reader ChosenReader() {
  const std::map<std::string, Reader> readers = {
      {"any", [](std::string_view bytes) { return ParseDocument(std::string(bytes)); }},
      {"dump", ReadMemoryDump},
      {"dump_text", ReadDumpText},
      {"json", ReadSnapshot<ParseJson>},
      {"log", [](std::string_view bytes) { return ReadOomLog(std::string(bytes)); }},
      {"perfetto", ReadPerfetto},
      {"pickle", ReadSnapshot<ParsePickle>},
      {"profile", ReadXSpaceProfile},
      {"rmm", ReadRmmCsv},
      {"trace", ReadTraceCsv},
  };
  const char* name = std::getenv("BFC_FUZZ_READER");
  const auto reader = readers.find(name == nullptr ? "any" : name);
  if (reader == readers.end()) Die(__FILE__, __LINE__, "BFC_FUZZ_READER names no reader");
  return reader->second;
}

}  // namespace
}  // namespace bfc

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const bfc::Reader read = bfc::ChosenReader();
  const absl::StatusOr<bfc::Document> document = read({reinterpret_cast<const char*>(data), size});
  if (document.ok()) {
    if (const char* fault = bfc::CheckDocument(*document)) bfc::Die(__FILE__, __LINE__, fault);
  } else if (const std::string error(document.status().message()); error.empty() || bfc::Printable(error) != error) {
    bfc::Die(__FILE__, __LINE__, "the error is not printable: " + bfc::Printable(error));
  }
  return 0;
}
