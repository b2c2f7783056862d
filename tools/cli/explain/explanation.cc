#include "tools/cli/explain/explanation.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "bfc/options.h"
#include "tools/cli/analysis/obstacles.h"
#include "tools/cli/explain/advice.h"
#include "tools/cli/explain/judgement.h"
#include "tools/cli/explain/replays.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/replay/replay.h"

namespace bfc {
namespace {

// Whether the device refused was inferred along with the limit, so it is open again.
void ReplaceInferredLimit(uint64_t limit, Record& record) {
  MemoryMap& map = record.map;
  record.limit_inference.clear();
  record.caveats.push_back(absl::StrCat("--limit replaces the ", FormatBytes(*map.limit_bytes),
                                        " that PyTorch held or that was free on the device."));
  map.limit_bytes = limit;
  map.failure->backing_refused = false;
}

// Its step and stream are not recorded, so it takes those of the last event.
TraceFailure RequestAtEnd(const EventTrace& trace, uint64_t bytes) {
  const TraceEvent last = trace.events.empty() ? TraceEvent() : trace.events.back();
  return {.before_event = trace.events.size(),
          .bytes = bytes,
          .stream = last.stream,
          .step = last.step,
          .on_stream = last.on_stream};
}

void FillInFacts(const GivenFacts& given, Record& record) {
  MemoryMap& map = record.map;
  if (given.request && !map.failure) {
    map.failure = FailedRequest{.requested_bytes = *given.request, .rounded_bytes = RoundRequest(*given.request)};
  } else if (given.request && RoundRequest(*given.request) != map.failure->rounded_bytes) {
    record.caveats.emplace_back("The file records its own request, so --request was not used.");
  }
  if (!map.limit_bytes) {
    map.limit_bytes = given.limit;
  } else if (given.limit && given.limit != map.limit_bytes) {
    record.caveats.emplace_back("The file records its own limit, so --limit was not used.");
  }
  if (!given.options.empty()) record.caveats.emplace_back("The map is the file's own, so --options was not used.");
}

}  // namespace

void SumUp(const Record& record, Format format, Explanation& out) {
  const bool whole = record.has_chunks && !record.stated_usage;
  out.usage = record.stated_usage ? *record.stated_usage : SumUsage(record.map);
  out.knows_in_use = whole || record.stated_usage;
  out.knows_free = whole || (record.stated_usage && record.states_free_bytes);
  out.knows_largest_free = whole || (out.knows_free && record.states_largest_free);
  out.knows_counts = whole || out.usage.chunks_in_use != 0;
  out.knows_requested =
      out.knows_in_use && format != Format::kOomLog && out.usage.requested_bytes <= out.usage.bytes_in_use;
  out.owners = SumOwners(record.map);
  out.sizes = SumSizes(record.map);
}

absl::Status CheckGivenFacts(const GivenFacts& given) {
  if (given.request == 0) return BadInput("--request: a request for 0 bytes never fails");
  if (given.limit && (*given.limit < kMinAlignment || *given.limit > kHighestLimit)) {
    return BadInput("--limit: a limit is from ", FormatBytes(kMinAlignment), " to ", FormatBytes(kHighestLimit));
  }
  const absl::Status status = SimulatedPlan(given.options).status();
  return status.ok() ? status : BadInput("--options: ", status.message());
}

absl::StatusOr<Explanation> Explain(Record& record, Format format, Framework framework, const GivenFacts& given) {
  BFC_ASSIGN_OR_RETURN(ReplayPlan plan, SimulatedPlan(given.options));
  const bool recorded_failure = record.map.failure.has_value();
  const bool asks_for_replay = (given.limit || !given.options.empty()) && !given.request;
  Explanation out = {.framework = framework,
                     .replayed = record.trace && !recorded_failure && (!record.has_chunks || asks_for_replay)};
  if (record.trace && !record.trace->failures.empty()) {
    plan.extra_request = record.trace->failures.back();
  } else if (record.trace && (recorded_failure || given.request)) {
    plan.extra_request =
        RequestAtEnd(*record.trace, recorded_failure ? record.map.failure->requested_bytes : *given.request);
  }

  Doubt doubt = out.replayed || (recorded_failure && record.map.limit_bytes) ? Doubt::kNone
                : recorded_failure || record.request_missing                 ? Doubt::kRefusal
                                                                             : Doubt::kFailure;
  if (!record.limit_inference.empty() && given.limit) {
    ReplaceInferredLimit(*given.limit, record);
    doubt = Doubt::kRefusal;
  }
  out.limit_inferred = !record.limit_inference.empty();
  if (out.limit_inferred) record.caveats.push_back(record.limit_inference);
  uint64_t events = plan.extra_request ? plan.extra_request->before_event : UINT64_MAX;
  if (out.replayed) {
    if (given.limit) plan.options.limit = Size(*given.limit);
    if (given.request && !plan.options.limit) {
      return BadInput("--request on a history needs --limit too, since the history is replayed under it");
    }
    BFC_ASSIGN_OR_RETURN(events, MapReplay(plan, record));
    out.passed_given_limit = plan.options.limit && !record.map.failure;
    if (out.passed_given_limit && given.request) {
      out.causes.push_back(absl::StrCat("A request for ", FormatBytes(RoundRequest(*given.request)),
                                        " would fit at the history's end."));
    }
  } else {
    FillInFacts(given, record);
    plan.options = {};
  }

  out.caveats = record.caveats;
  SumUp(record, format, out);
  JudgeRecord(record, doubt, out);
  out.header = record.map;
  out.knows_page_moves = out.replayed || (format == Format::kMemoryDump && framework == Framework::kBfc);
  if (record.map.failure && record.has_chunks && (out.replayed || framework == Framework::kBfc)) {
    out.paged_limit_bytes = PagedLimitFor(record.map);
  }
  if (out.replayed && !given.limit && given.options.empty()) {
    // Nobody asked about this pool, and its free blocks are not those of the program that was recorded.
    out.knows_free = out.knows_largest_free = out.knows_page_moves = false;
    out.header.peak_pool_bytes = 0;
  }
  if (out.verdict == Verdict::kFragmented && out.knows_free) {
    out.obstacle_indexes = FindObstacles(record.map);
    out.obstacles = PickChunks(record.map, out.obstacle_indexes);
    if (!out.obstacle_indexes.empty() && record.map.failure->pinned_bytes != 0) {
      out.caveats.emplace_back("A dump does not say where the pins are, so freeing the obstacles may not be enough.");
    }
  }
  out.leaks = record.trace ? FindLeaks(*record.trace, events) : FindLeaks(record.map);
  if (record.trace && (plan.extra_request || record.trace->events.size() > record.trace->initial_events)) {
    if (const absl::Status status = Prove(*record.trace, plan, out); !status.ok()) {
      out.caveats.push_back(absl::StrCat("The history could not be replayed: ", status.message()));
    }
  }
  out.advice = Advise(out);
  return out;
}

}  // namespace bfc
