// Computes what follows from a trace's events alone, whatever allocator serves them.
//
// The functions rely on EventTrace's invariants. They only read the trace, so any thread may call them.
#ifndef BFC_TOOLS_CLI_READERS_TRACE_FACTS_H_
#define BFC_TOOLS_CLI_READERS_TRACE_FACTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "tools/cli/readers/event_trace.h"

namespace bfc {

// The most memory that is live at once, which is the least that any allocator needs for the trace.
struct TracePeak {
  uint64_t bytes = 0;  // With each size rounded up to kMinAlignment.
  uint64_t requested_bytes = 0;
  uint64_t events = 0;  // How many of `trace.events` have run when `bytes` is first reached.
};

// `extra_request` counts as live at its own moment only, which gives the peak had that failed request succeeded.
TracePeak FindPeak(const EventTrace& trace, const std::optional<TraceFailure>& extra_request = std::nullopt);

// The indexes of the allocations that are still live once the first `events` have run, latest first.
std::vector<uint64_t> LiveAllocations(const EventTrace& trace, uint64_t events);

bool UsesSeveralStreams(const EventTrace& trace);
// Whether some calls are on a stream and others have none.
bool MixesStreamsWithNone(const EventTrace& trace);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_TRACE_FACTS_H_
