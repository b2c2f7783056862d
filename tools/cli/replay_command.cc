// `bfc replay`: runs a file's history through the allocator and says how it went.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/trace/trace_path.h"
#include "tools/cli/commands.h"
#include "tools/cli/files.h"
#include "tools/cli/json/json_writer.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/readers/trace_facts.h"
#include "tools/cli/replay/find_limit.h"
#include "tools/cli/replay/replay.h"
#include "tools/cli/selection.h"

namespace bfc {
namespace {

// Everything that the command prints. Event counts are those of the file, so they leave out the events that bfc adds to
// allocate what was already live.
struct Outcome {
  std::string allocator;
  uint64_t events = 0;
  uint64_t events_done = 0;
  // The replay ran out of memory while allocating the blocks that were already live.
  bool failed_before_start = false;
  TracePeak peak;
  std::optional<uint64_t> limit;
  ReplayResult result;
  // The result of --find-limit.
  std::optional<FoundLimit> found;
  // A limit under which the history passes without moving a page. It is filled in only if the replay moved pages, or
  // with --find-limit.
  std::optional<uint64_t> no_move_limit;
  std::optional<std::string> dump;
  std::vector<std::string> caveats;
};

// ParseOptions, with an error that names the flag or variable that the text came from.
absl::StatusOr<Options> ParseFrom(const char* source, const std::string& text, const Options& base) {
  absl::StatusOr<Options> options = ParseOptions(text, base);
  if (options.ok()) return options;
  return absl::InvalidArgumentError(absl::StrCat(source, ": ", options.status().message()));
}

// Combines BFC_OPTIONS with --options, which wins. The variable is read here rather than by the allocator, so that it
// can override replay's own defaults, such as the simulated backing.
absl::StatusOr<Options> ReadOptions(const std::string& flag) {
  const char* const variable = std::getenv("BFC_OPTIONS");
  BFC_ASSIGN_OR_RETURN(const Options base, ParseFrom("BFC_OPTIONS", variable == nullptr ? "" : variable, {}));
  BFC_ASSIGN_OR_RETURN(const Options given, ParseFrom("--options", flag, {}));
  BFC_ASSIGN_OR_RETURN(Options options, ParseFrom("--options", flag, base));
  // As in bfc_create, a key from the flag also cancels any other key from the variable that would contradict it.
  if (given.two_ended.value_or(false)) options.growth = given.growth;
  if (given.backing.value_or(BackingKind::kSimulated) != BackingKind::kSimulated) options.capacity = given.capacity;
  return options;
}

// Refuses a `trace` option that would overwrite the input. The allocator adds the job's rank to a file's name, so that
// is the name to check. In a log folder it always picks a new name.
absl::Status CheckTracePath(const std::string& trace, const std::string& input) {
  return trace.ends_with(".pb") ? CheckOutputPath(NumberedTracePath(trace, 1), input) : absl::OkStatus();
}

std::vector<std::string> Caveats(const Record& record, const ReplayPlan& plan) {
  const EventTrace& trace = *record.trace;
  std::vector<std::string> caveats = record.caveats;
  if (trace.initial_events != 0) {
    caveats.push_back(absl::StrCat("The replay starts with ", Counted(trace.initial_events, "block"),
                                   " from before the recording began."));
  }
  if (!trace.failures.empty() && !plan.extra_request) {
    caveats.push_back(absl::StrCat("The file records a failed request for ", FormatBytes(trace.failures.back().bytes),
                                   ", which only --include-failure replays."));
  }
  if (IsCudaBacking(plan.options) && UsesSeveralStreams(trace)) {
    caveats.emplace_back("The trace's stream numbers are not CUDA handles, so it ran as if on one stream.");
  }
  return caveats;
}

// Searches above the highest limit under which pages are known to move. If none moved, there is nothing to search for,
// and the answer is that of --find-limit, if it was given.
absl::StatusOr<std::optional<uint64_t>> FindNoMoveLimit(const EventTrace& trace, const ReplayPlan& plan,
                                                        const Outcome& outcome) {
  const Stats& stats = outcome.result.stats;
  uint64_t moved_under = stats.num_page_moves != 0 ? stats.bytes_limit : 0;
  if (outcome.found && outcome.found->page_moves != 0) moved_under = std::max(moved_under, *outcome.found->bytes);
  if (moved_under == 0) return outcome.found ? outcome.found->bytes : std::nullopt;
  BFC_ASSIGN_OR_RETURN(const FoundLimit found,
                       FindLimit(trace, plan, {.at_least = moved_under + 1, .quick = true, .no_page_moves = true}));
  return found.bytes;
}

// Warns where the limit that --find-limit found may still be too small for the real program.
void AddLimitCaveats(const Record& record, const ReplayPlan& plan, Outcome& outcome) {
  if (!outcome.found || !outcome.found->bytes) return;
  const std::optional<uint64_t>& failed_under = record.map.limit_bytes;
  if (plan.extra_request && failed_under && *outcome.found->bytes <= *failed_under &&
      record.map.growth == GrowthName(outcome.result.growth)) {
    outcome.caveats.push_back(absl::StrCat("The recorded run failed under limit=", ExactSize(*failed_under),
                                           ". Unless its options or its device differed, the cause is one that a trace "
                                           "lacks (RecordStream, pinned pages or "
                                           "a graph), and the program needs more than that."));
  }
  if (outcome.found->page_moves != 0) {
    outcome.caveats.emplace_back(
        "The smallest limit is for this history once. Moved pages change where later blocks go, so a run that repeats "
        "it can fail; use the limit with no page moves.");
  }
}

absl::StatusOr<Outcome> Run(const Record& record, const ReplayArguments& arguments, const Options& options) {
  const EventTrace& trace = *record.trace;
  ReplayPlan plan = {.options = options, .dump_path = arguments.dump.value_or(""), .traced = true};
  if (!options.name && !record.map.allocator_name.empty()) plan.options.name = record.map.allocator_name;
  if (arguments.include_failure && !trace.failures.empty()) plan.extra_request = trace.failures.back();

  Outcome outcome = {.allocator = record.map.allocator_name,
                     .events = trace.events.size() - trace.initial_events,
                     .peak = FindPeak(trace, plan.extra_request),
                     .caveats = Caveats(record, plan)};
  if (arguments.find_limit) {
    BFC_ASSIGN_OR_RETURN(outcome.found, FindLimit(trace, plan));
    if (!options.limit && outcome.found->bytes) plan.options.limit = Size(*outcome.found->bytes);
  }
  {
    Progress progress("Replaying");
    BFC_ASSIGN_OR_RETURN(outcome.result, Replay(trace, plan, &progress));
  }
  BFC_ASSIGN_OR_RETURN(outcome.no_move_limit, FindNoMoveLimit(trace, plan, outcome));
  AddLimitCaveats(record, plan, outcome);
  outcome.events_done = SaturatingSub(outcome.result.events_done, trace.initial_events);
  outcome.failed_before_start = outcome.result.events_done < trace.initial_events;
  const bool unlimited = IsUnlimited(plan.options);
  if (!unlimited || outcome.result.failure) outcome.limit = outcome.result.stats.bytes_limit;
  if (unlimited && outcome.result.failure) {
    outcome.caveats.emplace_back(
        "No limit was given, and no machine has this much memory. Look for a size that is wrong.");
  }
  if (outcome.result.dump_status.ok()) outcome.dump = arguments.dump;
  return outcome;
}

void WriteJson(const Outcome& outcome, Console& console) {
  JsonWriter json(console);
  const ReplayResult& result = outcome.result;
  json.Object([&] {
    json.Member("allocator", outcome.allocator);
    json.Member("events", outcome.events);
    json.Member("events_replayed", outcome.events_done);
    json.Member("growth", GrowthName(result.growth));
    json.Member("limit_bytes", outcome.limit);
    json.Member("peak_bytes_in_use", result.stats.peak_bytes_in_use);
    json.Member("peak_pool_bytes", result.stats.peak_pool_bytes);
    json.Member("backing_calls", result.stats.num_backing_calls);
    json.Member("page_moves", result.stats.num_page_moves);
    json.Member("trace_peak_bytes", outcome.peak.bytes);
    json.Member("trace_peak_requested_bytes", outcome.peak.requested_bytes);
    json.Key("oom").ObjectOrNull(result.failure, [&](const ReplayFailure& failure) {
      json.Member("event", outcome.events_done);
      json.Member("before_recording", outcome.failed_before_start);
      json.Member("request_bytes", RoundRequest(failure.requested_bytes));
      json.Member("unrounded_request_bytes", failure.requested_bytes);
      json.Member("verdict", VerdictName(failure.verdict));
      json.Member("message", failure.message);
    });
    json.Member("min_limit_bytes", outcome.found ? outcome.found->bytes : std::nullopt);
    json.Member("no_move_limit_bytes", outcome.no_move_limit);
    json.Key("limit_search").ObjectOrNull(outcome.found, [&](const FoundLimit& found) {
      json.Member("resolution_bytes", found.resolution);
      json.Member("exhaustive", found.exhaustive);
      json.Member("replays", found.replays);
    });
    json.Member("dump", outcome.dump);
    json.Key("caveats").List(outcome.caveats);
  });
}

std::string Headline(const Outcome& outcome) {
  const std::optional<ReplayFailure>& failure = outcome.result.failure;
  if (!failure) return absl::StrCat("Replayed ", FormatCount(outcome.events), " events with no failure.");
  if (outcome.failed_before_start) return "Out of memory on the blocks that were live before the recording began.";
  return absl::StrCat("Out of memory ", failure->is_extra_request ? "on the recorded failure, before" : "at", " event ",
                      FormatCount(outcome.events_done), " of ", FormatCount(outcome.events), ".");
}

std::string TimesPeak(uint64_t limit, uint64_t peak) {
  if (peak == 0) return "";
  return absl::StrFormat(", %.3f times the live peak of %s", static_cast<double>(limit) / static_cast<double>(peak),
                         FormatBytes(peak));
}

void WriteLimit(const FoundLimit& found, uint64_t peak, Console& console) {
  if (!found.bytes) {
    console.Line(
        absl::StrCat("No limit that the device allows was found to pass. The live peak is ", FormatBytes(peak), "."));
    return;
  }
  console.Line(console.Styled(Style::kHeading, "Smallest limit that passes: limit=" + ExactSize(*found.bytes)) +
               TimesPeak(*found.bytes, peak) + ".");
  console.Line(absl::StrCat(
      "Searched in steps of ", FormatBytes(found.resolution), " with ", Counted(found.replays, "replay"), ": ",
      found.exhaustive ? "every smaller step fails." : "the step below fails, and smaller ones were sampled."));
}

void WriteNoMoveLimit(const Outcome& outcome, Console& console) {
  const bool moved = outcome.result.stats.num_page_moves != 0 || (outcome.found && outcome.found->page_moves != 0);
  if (!moved) return;
  if (!outcome.no_move_limit) {
    console.Line("No limit that the device allows was found to need no page moves.");
    return;
  }
  console.Line(
      console.Styled(Style::kHeading, "Passes with no page moves: limit=" + ExactSize(*outcome.no_move_limit)) +
      TimesPeak(*outcome.no_move_limit, outcome.peak.bytes) + ".");
}

void WriteText(const Outcome& outcome, Console& console) {
  const ReplayResult& result = outcome.result;
  console.Line(console.Styled(result.failure ? Style::kBad : Style::kGood, Headline(outcome)));
  if (result.failure) console.Line(result.failure->message + "\n");
  console.Line(absl::StrFormat(
      "Peak in use %s; peak pool %s; %s; growth=%s; %s to the backing%s.", FormatBytes(result.stats.peak_bytes_in_use),
      FormatBytes(result.stats.peak_pool_bytes), outcome.limit ? "limit " + FormatBytes(*outcome.limit) : "no limit",
      ToAbsl(GrowthName(result.growth)), Counted(result.stats.num_backing_calls, "call"),
      result.growth == Growth::kPaged ? "; " + Counted(result.stats.num_page_moves, "page move") : ""));
  if (outcome.found) WriteLimit(*outcome.found, outcome.peak.bytes, console);
  WriteNoMoveLimit(outcome, console);
  for (const std::string& caveat : outcome.caveats) console.Note(Printable(caveat));
  if (outcome.dump) console.Line("Memory map: " + Printable(*outcome.dump) + " (read it with `bfc explain`)");
}

}  // namespace

absl::StatusOr<Exit> RunReplay(const ReplayArguments& arguments, Console& console) {
  BFC_ASSIGN_OR_RETURN(const Options options, ReadOptions(arguments.options));
  BFC_ASSIGN_OR_RETURN(const std::string path, FindFile(arguments.trace));
  if (arguments.dump) BFC_RETURN_IF_ERROR(CheckOutputPath(*arguments.dump, path));
  if (options.trace) BFC_RETURN_IF_ERROR(CheckTracePath(*options.trace, path));
  BFC_ASSIGN_OR_RETURN(Selection input, ReadSelection(path, arguments.select));
  std::erase_if(input.selected, [&](size_t index) { return !input.document.records[index].trace; });
  if (input.selected.empty()) {
    return AboutFile(path, BadInput("there is no history of allocations to replay; `bfc explain` reads this file"));
  }
  const size_t chosen = LargestRecord(input);
  BFC_ASSIGN_OR_RETURN(Outcome outcome, Run(input.document.records[chosen], arguments, options));
  if (std::string choice = DescribeChoice(input, chosen); !choice.empty()) outcome.caveats.push_back(std::move(choice));

  arguments.json ? WriteJson(outcome, console) : WriteText(outcome, console);
  BFC_RETURN_IF_ERROR(outcome.result.dump_status);
  return outcome.result.failure ? Exit::kOutOfMemory : Exit::kSuccess;
}

}  // namespace bfc
