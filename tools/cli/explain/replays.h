// The replays that an explanation needs: those that make a map from a history, and those that prove a limit.
//
// They run on simulated memory and leave no file behind, whatever the options say. Every record passed here must have a
// trace. There is no state here.
#ifndef BFC_TOOLS_CLI_EXPLAIN_REPLAYS_H_
#define BFC_TOOLS_CLI_EXPLAIN_REPLAYS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/cli/explain/explanation.h"
#include "tools/cli/replay/replay.h"

namespace bfc {

// Parses --options into a plan that follows those rules.
absl::StatusOr<ReplayPlan> SimulatedPlan(const std::string& options);

// Replaces the record's map with that of its history's peak, as bfc would lay it out.
absl::Status MapPeak(Record& record);
// Replays under `plan`, and replaces the record's map with that at the failure, or at the peak if nothing fails.
// Returns how many events succeeded.
absl::StatusOr<uint64_t> MapReplay(const ReplayPlan& plan, Record& record);

// Searches for limits under which the history passes, and adds them to `out.proofs`: one for the plan's options if the
// map came from a replay, and one for paged growth. If pages moved, it also sets `out.no_move_proof`. It never offers a
// limit at or below one that is known to fail with the same options.
absl::Status Prove(const EventTrace& trace, ReplayPlan plan, Explanation& out);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_REPLAYS_H_
