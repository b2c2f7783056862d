// One function for each format that `bfc convert` writes.
//
// Each writes its files whole or not at all, and lists in its result whatever the format could not hold. They keep no
// state between calls.
#ifndef BFC_TOOLS_CLI_CONVERT_EXPORTERS_H_
#define BFC_TOOLS_CLI_CONVERT_EXPORTERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tools/cli/readers/document.h"

namespace bfc {

struct ExportJob {
  const Document& document;
  const Record& record;  // One of the document's.
  std::string path;      // As Output::WriteTo takes it.
  std::optional<uint64_t> max_events;
  // An exporter that writes more than one file calls this for each extra path before it writes any, so that it cannot
  // overwrite the input.
  absl::FunctionRef<absl::Status(const std::string&)> check_path;
};

struct ExportResult {
  std::vector<std::string> paths;
  bool thinned = false;            // Events were left out to stay within `max_events`.
  std::vector<std::string> notes;  // Sentences for the user on what was lost or made up.
};

// The record must have a trace.
absl::StatusOr<ExportResult> ExportXSpace(const ExportJob& job);
absl::StatusOr<ExportResult> ExportPerfetto(const ExportJob& job);
absl::StatusOr<ExportResult> ExportSnapshot(const ExportJob& job);
absl::StatusOr<ExportResult> ExportCsv(const ExportJob& job);

// The document must be a MemoryDump.
absl::StatusOr<ExportResult> ExportDump(const ExportJob& job);
absl::StatusOr<ExportResult> ExportDumpText(const ExportJob& job);
absl::StatusOr<ExportResult> ExportDumpJson(const ExportJob& job);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_CONVERT_EXPORTERS_H_
