#include "tools/cli/readers/trace_facts.h"

#include <algorithm>

#include "absl/base/macros.h"

namespace bfc {
namespace {

uint64_t SaturatingSum(uint64_t a, uint64_t b) { return a + std::min(b, UINT64_MAX - a); }

}  // namespace

TracePeak FindPeak(const EventTrace& trace, const std::optional<TraceFailure>& extra_request) {
  TracePeak peak;
  uint64_t live = 0;
  uint64_t requested = 0;
  for (uint64_t index = 0;; ++index) {
    const uint64_t extra = extra_request && extra_request->before_event == index ? extra_request->bytes : 0;
    if (const uint64_t bytes = SaturatingSum(live, extra == 0 ? 0 : RoundRequest(extra)); bytes > peak.bytes) {
      peak.bytes = bytes;
      peak.events = index;
    }
    peak.requested_bytes = std::max(peak.requested_bytes, SaturatingSum(requested, extra));
    if (index == trace.events.size()) return peak;
    const TraceEvent& event = trace.events[index];
    const uint64_t rounded = AlignUp(event.bytes, kMinAlignment);
    live = event.action == TraceAction::kAlloc ? live + rounded : live - rounded;
    requested = event.action == TraceAction::kAlloc ? requested + event.bytes : requested - event.bytes;
  }
}

std::vector<uint64_t> LiveAllocations(const EventTrace& trace, uint64_t events) {
  std::vector<bool> freed(trace.blocks);
  std::vector<uint64_t> live;
  for (uint64_t index = std::min<uint64_t>(events, trace.events.size()); index-- > 0;) {
    const TraceEvent& event = trace.events[index];
    ABSL_ASSERT(event.block < trace.blocks);
    if (event.action == TraceAction::kFree) freed[event.block] = true;
    if (!freed[event.block]) live.push_back(index);
  }
  return live;
}

bool UsesSeveralStreams(const EventTrace& trace) {
  return trace.streams.size() > 1 &&
         std::any_of(trace.events.begin(), trace.events.end(),
                     [&](const TraceEvent& event) { return event.stream != trace.events.front().stream; });
}

bool MixesStreamsWithNone(const EventTrace& trace) {
  ABSL_ASSERT(trace.initial_events <= trace.events.size());
  // The blocks from before the recording are left out, since a trace does not know their streams.
  const auto differ = [](const TraceEvent& a, const TraceEvent& b) { return a.on_stream != b.on_stream; };
  return std::adjacent_find(trace.events.begin() + trace.initial_events, trace.events.end(), differ) !=
         trace.events.end();
}

}  // namespace bfc
