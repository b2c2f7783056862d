// The replays behind an explanation: those that give a history a map, and those that prove a limit.
//
// They run on simulated memory and leave no file behind, whatever the options say. Each record must have a trace.
#ifndef BFC_TOOLS_CLI_EXPLAIN_REPLAYS_H_
#define BFC_TOOLS_CLI_EXPLAIN_REPLAYS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/cli/explain/explanation.h"
#include "tools/cli/replay/replay.h"

namespace bfc {

absl::StatusOr<ReplayPlan> SimulatedPlan(const std::string& options);

// Gives the record the map of its peak, as bfc would lay it out.
absl::Status MapPeak(Record& record);
// Gives it the map of the replay's failure, or of the peak if it passes. Returns how many events it got through.
absl::StatusOr<uint64_t> MapReplay(const ReplayPlan& plan, Record& record);

// Adds a proof under the options that were replayed, if any were, and then one with paged growth. If pages
// moved, adds one that needs no moves. None is at or below a limit that failed with the same options.
absl::Status Prove(const EventTrace& trace, ReplayPlan plan, Explanation& out);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_REPLAYS_H_
