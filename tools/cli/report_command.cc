// `bfc report`: explains each record of a file, and writes them all as one page.
#include "allocator/base/atomic_file.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/explain/ranks.h"
#include "tools/cli/explain/render.h"
#include "tools/cli/files.h"
#include "tools/cli/json/json_writer.h"
#include "tools/cli/report/report.h"
#include "tools/cli/selection.h"

namespace bfc {

absl::StatusOr<Exit> RunReport(const ReportArguments& arguments, Console& console) {
  BFC_RETURN_IF_ERROR(CheckGivenFacts(arguments.given));
  BFC_ASSIGN_OR_RETURN(const std::string path, FindFile(arguments.path));
  BFC_RETURN_IF_ERROR(CheckOutputPath(arguments.output, path));
  BFC_ASSIGN_OR_RETURN(Selection input, ReadSelection(path, arguments.select));
  std::vector<Explanation> explanations;
  std::vector<ReportSection> sections;
  for (const size_t index : input.selected) {
    Record& record = input.document.records[index];
    absl::StatusOr<Explanation> explanation =
        Explain(record, input.document.format, input.document.framework, arguments.given);
    if (!explanation.ok()) return AboutFile(path, explanation.status());
    record.caveats = explanation->caveats;
    sections.push_back({&record, Summarize(*explanation), explanation->obstacle_indexes, index});
    explanations.push_back(*std::move(explanation));
  }
  {
    const Progress progress("Drawing");
    const std::string title = path == "-" ? "standard input" : ValidUtf8(path.substr(path.rfind('/') + 1));
    BFC_RETURN_IF_ERROR(
        WriteFileAtomically(arguments.output, RenderReport(title, sections, MostRelevantDump(explanations))));
  }
  if (arguments.json) {
    JsonWriter json(console);
    json.Object([&] {
      json.Member("output", arguments.output);
      json.Member("records", sections.size());
    });
  } else {
    console.Line("Wrote " + Printable(arguments.output));
  }
  return Exit::kSuccess;
}

}  // namespace bfc
