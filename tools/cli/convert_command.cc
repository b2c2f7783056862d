// `bfc convert`: chooses the format and the record, and reports what was written.
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/convert/exporters.h"
#include "tools/cli/files.h"
#include "tools/cli/json/json_writer.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/selection.h"

namespace bfc {
namespace {

struct OutputFormat {
  const char* name;
  std::array<absl::string_view, 3> suffixes;
  absl::StatusOr<ExportResult> (*write)(const ExportJob&);
  // Its input is a MemoryDump. The other formats take a history.
  bool needs_dump = false;
  bool binary = false;
  bool takes_max_events = false;
};

// ".json" names two formats, and the kind of input decides between them. RunConvert relies on the one for histories
// coming before the one for dumps.
constexpr OutputFormat kOutputFormats[] = {
    {"xplane", {".xplane.pb"}, ExportXSpace, false, true, true},
    {"perfetto", {".json"}, ExportPerfetto, false, false, true},
    {"pytorch", {".pickle", ".pkl"}, ExportSnapshot, false, true},
    {"csv", {".csv"}, ExportCsv},
    {"dump", {".pb", ".binpb"}, ExportDump, true, true},
    {"dump-text", {".txtpb", ".pbtxt", ".textproto"}, ExportDumpText, true},
    {"dump-json", {".json"}, ExportDumpJson, true},
};

// The formats that --to or the output's name could mean. It is an error if there are none.
absl::StatusOr<std::vector<const OutputFormat*>> FindOutputFormats(const ConvertArguments& arguments) {
  const absl::string_view name = absl::StripSuffix(arguments.output, ".gz");
  const auto fits = [name](absl::string_view suffix) {
    // ".xplane.pb" also ends in ".pb", but a dump saved under that name would only confuse XProf.
    const bool shadowed = suffix == ".pb" && absl::EndsWithIgnoreCase(name, ".xplane.pb");
    return !suffix.empty() && !shadowed && absl::EndsWithIgnoreCase(name, suffix);
  };
  std::vector<const OutputFormat*> found;
  std::string known;
  for (const OutputFormat& output_format : kOutputFormats) {
    absl::StrAppend(&known, known.empty() ? "" : ", ", output_format.name, " (", output_format.suffixes[0], ")");
    if (arguments.to ? *arguments.to == output_format.name
                     : std::any_of(output_format.suffixes.begin(), output_format.suffixes.end(), fits)) {
      found.push_back(&output_format);
    }
  }
  if (!found.empty()) return found;
  if (arguments.to) return BadInput("--to: ", Quoted(*arguments.to), " is not one of ", known);
  return BadInput("the name ", Quoted(arguments.output), " does not tell the format; give --to with one of ", known);
}

absl::Status CheckOutput(const ConvertArguments& arguments, const OutputFormat& output_format) {
  if (arguments.output != "-") return CheckOutputPath(arguments.output, arguments.input);
  if (arguments.json) return BadInput("--json and the output cannot both go to standard output");
  if (output_format.binary && isatty(STDOUT_FILENO) != 0)
    return BadInput("this format is binary; give a file or a pipe");
  return CheckOutputPath("/dev/stdout", arguments.input);
}

bool HasHistory(const Record& record, Format format) {
  if (!record.trace) return false;
  const EventTrace& trace = *record.trace;
  // A PyTorch snapshot that recorded no history still gets a trace, made up from its live blocks. That does not count.
  const bool may_be_state_only = format == Format::kTorchSnapshot && trace.times_ns.empty();
  return !trace.failures.empty() || trace.events.size() > (may_be_state_only ? trace.initial_events : 0);
}

// The one selected record that this format can be written from. Removes records with no history from the selection.
absl::StatusOr<const Record*> ChooseRecord(Selection& input, const OutputFormat& output_format) {
  const Document& document = input.document;
  const bool is_dump = document.format == Format::kMemoryDump;
  if (output_format.needs_dump && is_dump) return &document.records.front();
  std::erase_if(input.selected, [&](size_t index) { return !HasHistory(document.records[index], document.format); });
  if (input.selected.empty()) {
    return BadInput(
        output_format.needs_dump ? "this is not a MemoryDump; " : "there is no history of allocations to convert; ",
        is_dump ? "a dump converts to .pb, .txtpb or .json" : "`bfc explain` reads this file");
  }
  if (output_format.needs_dump) {
    return BadInput(
        "this is a history, not a MemoryDump; name an XSpace NAME.xplane.pb, or make a dump with "
        "`bfc replay --dump`");
  }
  if (input.selected.size() > 1) {
    return BadInput("there are several allocators; --select takes any of ", ListRecords(document));
  }
  return &document.records[input.selected.front()];
}

// Says what was written and what was lost. If the conversion itself is on standard output, the notes go to stderr.
void WriteSummary(const ConvertArguments& arguments, const OutputFormat& output_format, const Record& record,
                  const ExportResult& exported, Console& console) {
  std::optional<uint64_t> events;
  if (record.trace) events = record.trace->events.size() - record.trace->initial_events;
  std::vector<std::string> caveats = exported.notes;
  caveats.insert(caveats.end(), record.caveats.begin(), record.caveats.end());
  if (!record.limit_inference.empty()) caveats.push_back(record.limit_inference);
  if (arguments.json) {
    JsonWriter json(console);
    json.Object([&] {
      json.Key("outputs").List(exported.paths);
      json.Member("format", std::string_view(output_format.name));
      json.Member("allocator", record.map.allocator_name);
      json.Member("events", events);
      json.Member("thinned", exported.thinned);
      json.Key("caveats").List(caveats);
    });
  } else if (arguments.output == "-") {
    for (const std::string& caveat : caveats) WriteAll(STDERR_FILENO, "Note: " + Printable(caveat) + "\n");
  } else {
    for (const std::string& path : exported.paths) console.Line("Wrote " + Printable(path));
    for (const std::string& caveat : caveats) console.Note(Printable(caveat));
  }
}

}  // namespace

absl::StatusOr<Exit> RunConvert(const ConvertArguments& arguments, Console& console) {
  BFC_ASSIGN_OR_RETURN(const std::vector<const OutputFormat*> candidates, FindOutputFormats(arguments));
  BFC_RETURN_IF_ERROR(CheckOutput(arguments, *candidates.front()));
  BFC_ASSIGN_OR_RETURN(Selection input, ReadSelection(arguments.input, arguments.select));
  const OutputFormat& output_format =
      *(input.document.format == Format::kMemoryDump ? candidates.back() : candidates.front());
  if (arguments.max_events && !output_format.takes_max_events)
    return BadInput("--max-events is only for xplane and perfetto");
  const absl::StatusOr<const Record*> record = ChooseRecord(input, output_format);
  if (!record.ok()) return AboutFile(arguments.input, record.status());

  absl::StatusOr<ExportResult> exported;
  {
    const Progress progress("Converting");
    const auto check_path = [&](const std::string& path) { return CheckOutputPath(path, arguments.input); };
    exported = output_format.write({input.document, **record, arguments.output, arguments.max_events, check_path});
  }
  // The pipe's reader has gone, as under `| head`. That needs no message.
  if (absl::IsCancelled(exported.status())) return Exit::kBadInput;
  if (!exported.ok()) return exported.status();
  WriteSummary(arguments, output_format, **record, *exported, console);
  return Exit::kSuccess;
}

}  // namespace bfc
