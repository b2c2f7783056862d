// Recording: a finished trace in the raw form in which it was collected, and its conversion to an XSpace.
//
// A recording is a copy that refers to no allocator, so it can be converted without holding the allocation lock.
// Plain data, with no threading rule.
#ifndef BFC_ALLOCATOR_TRACE_RECORDING_H_
#define BFC_ALLOCATOR_TRACE_RECORDING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/dump/memory_map.h"
#include "allocator/history/trace_log.h"
#include "allocator/trace/xspace_builder.h"
#include "bfc/options.h"

namespace bfc {

struct Recording {
  TraceParts parts;  // Which kinds of event were asked for.
  // The trace's span on the wall clock and on the tick counter, whose rate is known only from comparing the two.
  int64_t start_unix_ns = 0;
  int64_t length_ns = 0;
  uint64_t start_ticks = 0;
  uint64_t end_ticks = 0;

  // The pool after the last action. The blocks that were live before the first are found by undoing the actions.
  MemoryMap end;
  std::vector<Action> actions;        // Consecutive, oldest first.
  uint64_t earlier_actions_lost = 0;  // How many came before those, and were overwritten.

  std::vector<TraceEntry> failures;     // Requests that failed.
  std::vector<TraceEntry> work;         // Slow operations, such as growing the pool or waiting for streams.
  std::vector<TraceEntry> retirements;  // The moments at which pending frees were found to be finished.
  std::vector<TraceEntry> scopes;       // The starts and ends of label scopes.
  uint64_t failures_lost = 0;
  uint64_t entries_lost = 0;  // How many of `work`, `retirements` and `scopes` were overwritten.
  std::vector<DeviceProperty> device;
};

// Returns the serialised XSpace. To stay within `most_bytes` it drops the oldest actions, and adds a warning if it
// does.
absl::StatusOr<std::string> SerializeRecording(Recording recording, uint64_t most_bytes = kLargestXSpace);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_TRACE_RECORDING_H_
