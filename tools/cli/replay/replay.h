// Runs a trace through the production allocator, up to its first failure.
//
// Each call is made as the trace records it: on its stream, or with none. An allocator made here logs nothing and reads
// no environment variable, so one plan has one outcome.
#ifndef BFC_TOOLS_CLI_REPLAY_REPLAY_H_
#define BFC_TOOLS_CLI_REPLAY_REPLAY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/base/align.h"
#include "allocator/dump/memory_map.h"
#include "bfc/options.h"
#include "bfc/stats.h"
#include "bfc/verdict.h"
#include "tools/cli/console/console.h"
#include "tools/cli/readers/event_trace.h"

namespace bfc {

// The most that the limit option accepts.
inline constexpr uint64_t kHighestLimit = 64 * kKiB * kTiB;

struct ReplayPlan {
  // Unless they say otherwise, the backing is simulated and failures are not dumped.
  Options options;
  // A request to make, and free at once, besides the events.
  std::optional<TraceFailure> extra_request;
  // How many of `trace.events` to run.
  uint64_t max_events = UINT64_MAX;
  // Makes every call that has a stream on stream 0. Always so on CUDA backings, where a trace's stream
  // numbers are not handles.
  bool one_stream = false;
  // Ends the replay early, for a search that only asks whether any page moves.
  bool stop_at_page_move = false;
  // The map at the failure, or else at the end, can go to a file and into the result.
  std::string dump_path;
  bool keep_map = false;
  // Obeys the `trace` option, which a search or a proof must not.
  bool traced = false;
  bool keep_layout = false;
};

struct ReplayFailure {
  uint64_t requested_bytes = 0;
  Verdict verdict = Verdict::kUnknown;
  // The allocator's own error.
  std::string message;
  bool is_extra_request = false;
};

struct ReplayResult {
  // How many of `trace.events` succeeded, which is also the index of the one that failed.
  uint64_t events_done = 0;
  std::optional<ReplayFailure> failure;
  Stats stats;
  Growth growth = Growth::kPaged;
  absl::Status dump_status;
  MemoryMap map;  // Empty unless the plan keeps it.
  // The layout, likewise. A block of 0 bytes has the address 0.
  std::vector<uint64_t> addresses;
  std::vector<PoolChange> pool_changes;
};

// Running out of memory is a result, not an error.
absl::StatusOr<ReplayResult> Replay(const EventTrace& trace, const ReplayPlan& plan, Progress* progress = nullptr);

// Both are 0 in a pool that is not paged.
struct PageSizes {
  uint64_t main = 0;
  uint64_t smallest = 0;  // The small zone's, if there is one.
};

// Of a pool with these options and this limit.
absl::StatusOr<PageSizes> PageSizesOf(Options options, uint64_t limit);

bool IsCudaBacking(const Options& options);
// Whether the options leave the pool with no limit but the simulator's own.
bool IsBoundless(const Options& options);
std::string_view GrowthName(Growth growth);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_REPLAY_REPLAY_H_
