// Runs a trace through the production allocator, up to its first failure.
//
// Each call is made as the trace records it: on its stream, or with none. The allocator logs nothing and reads no
// environment variable, so the same plan always has the same outcome. Each replay creates its own allocator and runs on
// the calling thread.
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
  // A request that is not among the events, such as one that failed when it was recorded. It is made before the event
  // that it names, and freed at once if it succeeds.
  std::optional<TraceFailure> extra_request;
  // How many of `trace.events` to run.
  uint64_t max_events = UINT64_MAX;
  // Puts every call that has a stream on stream 0. A CUDA backing always does this, because a trace's stream numbers
  // are not valid handles in this process.
  bool one_stream = false;
  // Ends the replay at the first page move, for a search that asks only whether there is one.
  bool stop_at_page_move = false;
  // Where to put the map at the failure, or else at the end: in this file if it is not empty, and with `keep_map`, in
  // the result.
  std::string dump_path;
  bool keep_map = false;
  // Whether the `trace` option takes effect. It must not in a search or a proof, which would write a trace per replay.
  bool traced = false;
  // Records each block's address and each change to the pool in the result.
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
  // Filled in only with `keep_map`.
  MemoryMap map;
  // These two are filled in only with `keep_layout`. Addresses are indexed by block, and are 0 for a block of 0 bytes.
  std::vector<uint64_t> addresses;
  std::vector<PoolChange> pool_changes;
};

// Running out of memory is a result, not an error.
absl::StatusOr<ReplayResult> Replay(const EventTrace& trace, const ReplayPlan& plan, Progress* progress = nullptr);

// Both are 0 in a pool that is not paged.
struct PageSizes {
  uint64_t main = 0;
  uint64_t smallest = 0;  // The small zone's page size, or `main` if there is no small zone.
};

// The page sizes that a pool would have with these options and this limit. It creates such a pool to find out.
absl::StatusOr<PageSizes> PageSizesOf(Options options, uint64_t limit);

bool IsCudaBacking(const Options& options);
// Whether the pool is simulated and has no limit other than the simulator's default.
bool IsUnlimited(const Options& options);
std::string_view GrowthName(Growth growth);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_REPLAY_REPLAY_H_
