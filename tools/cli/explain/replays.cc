#include "tools/cli/explain/replays.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/readers/trace_facts.h"
#include "tools/cli/replay/find_limit.h"

namespace bfc {
namespace {

absl::StatusOr<ReplayResult> ReplayForMap(const EventTrace& trace, ReplayPlan plan) {
  Progress progress("Replaying");
  plan.keep_map = true;
  return Replay(trace, plan, &progress);
}

void AdoptMap(MemoryMap map, const Options& options, Record& record) {
  map.allocator_name = record.map.allocator_name;
  map.process = record.map.process;
  if (!options.limit && !options.capacity) map.limit_bytes = record.map.limit_bytes;
  record.map = std::move(map);
  record.has_chunks = true;
  record.stated_usage.reset();
}

absl::Status MapPeakUnder(ReplayPlan plan, Record& record) {
  plan.extra_request.reset();
  plan.max_events = FindPeak(*record.trace).events;
  BFC_ASSIGN_OR_RETURN(ReplayResult result, ReplayForMap(*record.trace, plan));
  if (result.failure) {
    return BadInput("the history's peak of ", FormatBytes(FindPeak(*record.trace).bytes),
                    " is more than any pool can hold; look for a size that is wrong");
  }
  AdoptMap(std::move(result.map), plan.options, record);
  record.caveats.push_back(absl::StrCat("The map is from a replay by bfc, at the peak, after ",
                                        Grouped(Excess(result.events_done, record.trace->initial_events)), " events."));
  return absl::OkStatus();
}

absl::Status AddProof(const EventTrace& trace, const ReplayPlan& plan, uint64_t at_least, Explanation& out) {
  BFC_ASSIGN_OR_RETURN(const FoundLimit found, FindLimit(trace, plan, {.at_least = at_least, .quick = true}));
  if (!found.bytes) return absl::OkStatus();
  std::string options = absl::StrCat("growth=", ToAbsl(GrowthName(*plan.options.growth)));
  if (plan.options.split == Split::kClassic) options += ",split=classic";
  if (plan.options.page) options += ",page=" + ExactSize(*plan.options.page);
  out.proofs.push_back({std::move(options), *found.bytes});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ReplayPlan> SimulatedPlan(const std::string& options) {
  ReplayPlan plan;
  BFC_ASSIGN_OR_RETURN(plan.options, ParseOptions(options));
  plan.options.backing = BackingKind::kSimulated;
  plan.options.dump_dir = "";
  plan.options.retry.reset();  // No other thread will free anything.
  // A history does not say which end each request was for.
  if (plan.options.two_ended.value_or(false)) {
    return absl::InvalidArgumentError("option two_ended does not apply to a recorded history; use growth=fixed");
  }
  return plan;
}

absl::Status MapPeak(Record& record) {
  BFC_ASSIGN_OR_RETURN(const ReplayPlan plan, SimulatedPlan(""));
  return MapPeakUnder(plan, record);
}

absl::StatusOr<uint64_t> MapReplay(const ReplayPlan& plan, Record& record) {
  const EventTrace& trace = *record.trace;
  if (plan.options.limit || plan.options.capacity) {
    BFC_ASSIGN_OR_RETURN(ReplayResult result, ReplayForMap(trace, plan));
    if (result.failure) {
      AdoptMap(std::move(result.map), plan.options, record);
      record.caveats.push_back(absl::StrCat("The map is from a replay by bfc with growth=", record.map.growth,
                                            ", which failed at event ",
                                            Grouped(Excess(result.events_done, trace.initial_events)), "."));
      if (plan.extra_request && !result.failure->is_extra_request) {
        record.caveats.emplace_back("The history fails before its end, so --request was not reached.");
      }
      return result.events_done;
    }
  }
  BFC_RETURN_IF_ERROR(MapPeakUnder(plan, record));
  return trace.events.size();
}

absl::Status Prove(const EventTrace& trace, ReplayPlan plan, Explanation& out) {
  out.history_peak_bytes = FindPeak(trace, plan.extra_request).bytes;
  plan.options.capacity.reset();
  plan.options.headroom.reset();
  const bool limit_failed = out.header.failure && out.header.limit_bytes && out.verdict != Verdict::kDeviceRefused;
  const uint64_t above_failure = limit_failed ? std::min(*out.header.limit_bytes, UINT64_MAX - 1) + 1 : 0;
  if (out.replayed) {
    plan.options.growth = plan.options.growth.value_or(out.header.page_bytes != 0 ? Growth::kPaged : Growth::kRegions);
    BFC_RETURN_IF_ERROR(AddProof(trace, plan, above_failure, out));
    if (plan.options.growth == Growth::kPaged) return absl::OkStatus();
  }
  plan.options.growth = Growth::kPaged;
  plan.options.split = Split::kExact;
  return AddProof(trace, plan, 0, out);
}

}  // namespace bfc
