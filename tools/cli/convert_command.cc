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

struct Target {
  const char* name;
  std::array<absl::string_view, 3> suffixes;
  absl::StatusOr<Exported> (*write)(const ExportJob&);
  bool of_dump = false;
  bool binary = false;
  bool takes_max_events = false;
};

// Of two with one suffix, the input decides.
constexpr Target kTargets[] = {
    {"xplane", {".xplane.pb"}, ExportXSpace, false, true, true},
    {"perfetto", {".json"}, ExportPerfetto, false, false, true},
    {"pytorch", {".pickle", ".pkl"}, ExportSnapshot, false, true},
    {"csv", {".csv"}, ExportCsv},
    {"dump", {".pb", ".binpb"}, ExportDump, true, true},
    {"dump-text", {".txtpb", ".pbtxt", ".textproto"}, ExportDumpText, true},
    {"dump-json", {".json"}, ExportDumpJson, true},
};

// Never empty.
absl::StatusOr<std::vector<const Target*>> FindTargets(const ConvertArguments& arguments) {
  const absl::string_view name = absl::StripSuffix(arguments.output, ".gz");
  const auto fits = [name](absl::string_view suffix) {
    // A dump under an XSpace's name would only confuse XProf.
    const bool shadowed = suffix == ".pb" && absl::EndsWithIgnoreCase(name, ".xplane.pb");
    return !suffix.empty() && !shadowed && absl::EndsWithIgnoreCase(name, suffix);
  };
  std::vector<const Target*> found;
  std::string known;
  for (const Target& target : kTargets) {
    absl::StrAppend(&known, known.empty() ? "" : ", ", target.name, " (", target.suffixes[0], ")");
    if (arguments.to ? *arguments.to == target.name
                     : std::any_of(target.suffixes.begin(), target.suffixes.end(), fits)) {
      found.push_back(&target);
    }
  }
  if (!found.empty()) return found;
  if (arguments.to) return BadInput("--to: ", Quoted(*arguments.to), " is not one of ", known);
  return BadInput("the name ", Quoted(arguments.output), " does not tell the format; give --to with one of ", known);
}

absl::Status CheckOutput(const ConvertArguments& arguments, const Target& target) {
  if (arguments.output != "-") return CheckOutputPath(arguments.output, arguments.input);
  if (arguments.json) return BadInput("--json and the output cannot both go to standard output");
  if (target.binary && isatty(STDOUT_FILENO) != 0) return BadInput("this format is binary; give a file or a pipe");
  return CheckOutputPath("/dev/stdout", arguments.input);
}

bool HasHistory(const Record& record, Format format) {
  if (!record.trace) return false;
  const EventTrace& trace = *record.trace;
  // A snapshot with no history still gives a trace, of the blocks that it shows.
  const bool may_be_state_only = format == Format::kTorchSnapshot && trace.times_ns.empty();
  return !trace.failures.empty() || trace.events.size() > (may_be_state_only ? trace.initial_events : 0);
}

absl::StatusOr<const Record*> ChooseRecord(Input& input, const Target& target) {
  const Document& document = input.document;
  const bool is_dump = document.format == Format::kMemoryDump;
  if (target.of_dump && is_dump) return &document.records.front();
  std::erase_if(input.selected, [&](size_t index) { return !HasHistory(document.records[index], document.format); });
  if (input.selected.empty()) {
    return BadInput(target.of_dump ? "this is not a MemoryDump; " : "there is no history of allocations to convert; ",
                    is_dump ? "a dump converts to .pb, .txtpb or .json" : "`bfc explain` reads this file");
  }
  if (target.of_dump) {
    return BadInput(
        "this is a history, not a MemoryDump; name an XSpace NAME.xplane.pb, or make a dump with "
        "`bfc replay --dump`");
  }
  if (input.selected.size() > 1) {
    return BadInput("there are several allocators; --select takes any of ", ListRecords(document));
  }
  return &document.records[input.selected.front()];
}

void Report(const ConvertArguments& arguments, const Target& target, const Record& record, const Exported& exported,
            Console& console) {
  std::optional<uint64_t> events;
  if (record.trace) events = record.trace->events.size() - record.trace->initial_events;
  std::vector<std::string> caveats = exported.notes;
  caveats.insert(caveats.end(), record.caveats.begin(), record.caveats.end());
  if (!record.limit_inference.empty()) caveats.push_back(record.limit_inference);
  if (arguments.json) {
    JsonWriter json(console);
    json.Object([&] {
      json.Key("outputs").List(exported.paths);
      json.Member("format", std::string_view(target.name));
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
  BFC_ASSIGN_OR_RETURN(const std::vector<const Target*> targets, FindTargets(arguments));
  BFC_RETURN_IF_ERROR(CheckOutput(arguments, *targets.front()));
  BFC_ASSIGN_OR_RETURN(Input input, ReadInput(arguments.input, arguments.select));
  const Target& target = *(input.document.format == Format::kMemoryDump ? targets.back() : targets.front());
  if (arguments.max_events && !target.takes_max_events) return BadInput("--max-events is only for xplane and perfetto");
  const absl::StatusOr<const Record*> record = ChooseRecord(input, target);
  if (!record.ok()) return AboutFile(arguments.input, record.status());

  absl::StatusOr<Exported> exported;
  {
    const Progress progress("Converting");
    const auto check_path = [&](const std::string& path) { return CheckOutputPath(path, arguments.input); };
    exported = target.write({input.document, **record, arguments.output, arguments.max_events, check_path});
  }
  if (absl::IsCancelled(exported.status())) return Exit::kBadInput;  // As under `| head`, which needs no message.
  if (!exported.ok()) return exported.status();
  Report(arguments, target, **record, *exported, console);
  return Exit::kSuccess;
}

}  // namespace bfc
