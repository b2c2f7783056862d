#include "tools/cli/explain/replays.h"

#include <algorithm>
#include <utility>

#include "absl/base/macros.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/analysis/pages.h"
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

// Puts a replay's map into the record, but keeps the facts about the original run: its name, its process and, unless
// the replay had one of its own, its limit.
void AdoptMap(MemoryMap map, const Options& options, Record& record) {
  map.allocator_name = record.map.allocator_name;
  map.process = record.map.process;
  if (!options.limit && !options.capacity) map.limit_bytes = record.map.limit_bytes;
  record.map = std::move(map);
  record.has_chunks = true;
  record.stated_usage.reset();
}

absl::Status MapPeakUnder(ReplayPlan plan, Record& record) {
  ABSL_ASSERT(record.trace.has_value());
  plan.extra_request.reset();
  plan.max_events = FindPeak(*record.trace).events;
  BFC_ASSIGN_OR_RETURN(ReplayResult result, ReplayForMap(*record.trace, plan));
  if (result.failure) {
    return BadInput("the history's peak of ", FormatBytes(FindPeak(*record.trace).bytes),
                    " is more than any pool can hold; look for a size that is wrong");
  }
  AdoptMap(std::move(result.map), plan.options, record);
  record.caveats.push_back(absl::StrCat("The map is from a replay by bfc, at the peak, after ",
                                        FormatCount(SaturatingSub(result.events_done, record.trace->initial_events)),
                                        " events."));
  return absl::OkStatus();
}

// Lists every option that can change where a block goes, so that the user can reproduce a proof from its text alone.
std::string DescribePlacement(const Options& options) {
  ABSL_ASSERT(options.growth.has_value());
  std::string text = absl::StrCat("growth=", ToAbsl(GrowthName(*options.growth)));
  if (options.split == Split::kClassic) text += ",split=classic";
  if (options.page) text += ",page=" + ExactSize(*options.page);
  if (options.keep_streams.value_or(false)) text += ",keep_streams=true";
  if (options.debug.value_or(false)) text += ",debug=true";
  return text;
}

absl::StatusOr<std::optional<Proof>> FindProof(const EventTrace& trace, const ReplayPlan& plan, LimitQuery query) {
  query.quick = true;
  BFC_ASSIGN_OR_RETURN(const FoundLimit found, FindLimit(trace, plan, query));
  if (!found.bytes) return std::nullopt;
  return Proof{DescribePlacement(plan.options), *found.bytes, found.page_moves};
}

// One more than `limit`, without overflow.
uint64_t Above(uint64_t limit) { return std::min(limit, UINT64_MAX - 1) + 1; }

// `same_pool` means that the map may have been made with the plan's options. What happened under the map's own limit is
// then already known, so the search starts above it if that run failed or moved pages.
absl::Status AddProof(const EventTrace& trace, const ReplayPlan& plan, bool same_pool, Explanation& out) {
  const MapHeader& header = out.header;
  const uint64_t above_own = same_pool && header.limit_bytes ? Above(*header.limit_bytes) : 0;
  const bool limit_failed = header.failure && out.verdict != Verdict::kDeviceRefused;
  BFC_ASSIGN_OR_RETURN(const std::optional<Proof> proof,
                       FindProof(trace, plan, {.at_least = limit_failed ? above_own : 0}));
  if (!proof) return absl::OkStatus();
  out.proofs.push_back(*proof);
  const bool own_moved = same_pool && header.page_moves != 0;
  if (proof->page_moves == 0 && !own_moved) return absl::OkStatus();
  const uint64_t at_least = std::max(proof->limit_bytes, own_moved ? above_own : 0);
  BFC_ASSIGN_OR_RETURN(out.no_move_proof, FindProof(trace, plan, {.at_least = at_least, .no_page_moves = true}));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ReplayPlan> SimulatedPlan(const std::string& options) {
  ReplayPlan plan;
  BFC_ASSIGN_OR_RETURN(plan.options, ParseOptions(options));
  plan.options.backing = BackingKind::kSimulated;
  plan.options.dump_dir = "";
  plan.options.retry.reset();  // A replay has one thread, so waiting for a free is pointless.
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
  ABSL_ASSERT(record.trace.has_value());
  const EventTrace& trace = *record.trace;
  uint64_t page_moves = 0;
  if (plan.options.limit || plan.options.capacity) {
    BFC_ASSIGN_OR_RETURN(ReplayResult result, ReplayForMap(trace, plan));
    if (result.failure) {
      AdoptMap(std::move(result.map), plan.options, record);
      record.caveats.push_back(absl::StrCat("The map is from a replay by bfc with growth=", record.map.growth,
                                            ", which failed at event ",
                                            FormatCount(SaturatingSub(result.events_done, trace.initial_events)), "."));
      if (plan.extra_request && !result.failure->is_extra_request) {
        record.caveats.emplace_back("The history fails before its end, so --request was not reached.");
      }
      return result.events_done;
    }
    page_moves = result.stats.num_page_moves;
  }
  BFC_RETURN_IF_ERROR(MapPeakUnder(plan, record));
  // The map is of the peak, but the user needs the count of moves over the whole history.
  record.map.page_moves = page_moves;
  return trace.events.size();
}

absl::Status Prove(const EventTrace& trace, ReplayPlan plan, Explanation& out) {
  out.history_peak_bytes = FindPeak(trace, plan.extra_request).bytes;
  plan.options.capacity.reset();
  plan.options.headroom.reset();
  const MapHeader& header = out.header;
  if (out.replayed) {
    plan.options.growth = plan.options.growth.value_or(header.page_bytes != 0 ? Growth::kPaged : Growth::kRegions);
    BFC_RETURN_IF_ERROR(AddProof(trace, plan, /*same_pool=*/true, out));
    if (plan.options.growth == Growth::kPaged) return absl::OkStatus();
  }
  plan.options.growth = Growth::kPaged;
  plan.options.split = Split::kExact;
  // A trace does not record stream progress, pins or alignments, so a replay can pass under a limit that really failed.
  // If the recorded pool was paged, that limit must not be offered. A bfc pool that does not state its growth may have
  // been.
  const bool was_paged = header.growth == "paged" || (header.growth.empty() && out.framework == Framework::kBfc);
  const bool same_pool = !out.replayed && was_paged;
  if (same_pool && header.page_bytes != 0 && header.page_bytes != kDefaultPageBytes)
    plan.options.page = header.page_bytes;
  return AddProof(trace, plan, same_pool, out);
}

}  // namespace bfc
