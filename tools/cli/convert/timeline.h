// A record's history as the exporters need it: events and failures merged into one order, with a time for each.
//
// Nothing here changes the trace, and a TraceClock must not outlive it. There is no other state.
#ifndef BFC_TOOLS_CLI_CONVERT_TIMELINE_H_
#define BFC_TOOLS_CLI_CONVERT_TIMELINE_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/base/macros.h"
#include "tools/cli/readers/document.h"

namespace bfc {

// Visits the events in [begin, end) in order, and each failure just before the event that followed it. Failures after
// the trace's last event are visited only if `end` is the end of the trace.
template <typename OnEvent, typename OnFailure>
void WalkTrace(const EventTrace& trace, uint64_t begin, uint64_t end, OnEvent on_event, OnFailure on_failure) {
  ABSL_ASSERT(begin <= end && end <= trace.events.size());
  auto failure = std::partition_point(trace.failures.begin(), trace.failures.end(),
                                      [begin](const TraceFailure& one) { return one.before_event < begin; });
  for (uint64_t index = begin; index < end; ++index) {
    for (; failure != trace.failures.end() && failure->before_event == index; ++failure) on_failure(*failure);
    on_event(index, trace.events[index]);
  }
  for (; end == trace.events.size() && failure != trace.failures.end(); ++failure) on_failure(*failure);
}

// Gives each event and failure a time, in nanoseconds from the first event. XSpace counts picoseconds in 64 bits, which
// last about 100 days. If the trace is longer than that, or has no times, each event takes one microsecond instead.
class TraceClock {
 public:
  explicit TraceClock(const EventTrace& trace)
      : times_(trace.times_ns), real_(!times_.empty() && times_.back() - times_.front() <= kLongestNs) {}

  // Whether the times are the trace's own.
  bool real() const { return real_; }
  int64_t start_ns() const { return real_ ? times_.front() : 0; }

  int64_t Of(uint64_t event) const {
    return real_ ? times_[event] - start_ns() : static_cast<int64_t>(event) * kTickNs;
  }
  int64_t Of(const TraceFailure& failure) const {
    if (real_) return std::clamp<int64_t>(failure.time_ns - start_ns(), 0, kLongestNs);
    return std::max<int64_t>(Of(failure.before_event) - kTickNs / 2, 0);
  }

  void NoteIfSynthetic(std::vector<std::string>& notes) const {
    if (real_) return;
    notes.push_back(std::string(times_.empty() ? "The source has no times" : "The source's times span over 100 days") +
                    ", so each event takes one microsecond.");
  }

 private:
  static constexpr int64_t kTickNs = 1000;
  static constexpr int64_t kLongestNs = int64_t{100} * 86'400 * 1'000'000'000;

  const std::vector<int64_t>& times_;
  const bool real_;
};

// The allocator's name. Viewers need one, so a source that has none, such as a CSV file, gets "bfc".
inline std::string ViewerName(const Record& record) {
  return record.map.allocator_name.empty() ? "bfc" : record.map.allocator_name;
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_CONVERT_TIMELINE_H_
