// A record's history as the exporters see it: events and failures in one order, on one clock.
#ifndef BFC_TOOLS_CLI_CONVERT_TIMELINE_H_
#define BFC_TOOLS_CLI_CONVERT_TIMELINE_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "tools/cli/readers/document.h"

namespace bfc {

// Visits events `begin` to `end`, each after the failures before it. The failures after the last event go with it.
template <typename OnEvent, typename OnFailure>
void WalkTrace(const EventTrace& trace, uint64_t begin, uint64_t end, OnEvent on_event, OnFailure on_failure) {
  auto failure = std::partition_point(trace.failures.begin(), trace.failures.end(),
                                      [begin](const TraceFailure& one) { return one.before_event < begin; });
  for (uint64_t index = begin; index < end; ++index) {
    for (; failure != trace.failures.end() && failure->before_event == index; ++failure) on_failure(*failure);
    on_event(index, trace.events[index]);
  }
  for (; end == trace.events.size() && failure != trace.failures.end(); ++failure) on_failure(*failure);
}

// Nanoseconds from the start, few enough to count in picoseconds. Without real times, each event takes a microsecond.
class TraceClock {
 public:
  explicit TraceClock(const EventTrace& trace)
      : times_(trace.times_ns), real_(!times_.empty() && times_.back() - times_.front() <= kLongestNs) {}

  bool real() const { return real_; }
  int64_t start_ns() const { return real_ ? times_.front() : 0; }

  int64_t Of(uint64_t event) const {
    return real_ ? times_[event] - start_ns() : static_cast<int64_t>(event) * kTickNs;
  }
  int64_t Of(const TraceFailure& failure) const {
    if (real_) return std::clamp<int64_t>(failure.time_ns - start_ns(), 0, kLongestNs);
    return std::max<int64_t>(Of(failure.before_event) - kTickNs / 2, 0);
  }

  void NoteIfMadeUp(std::vector<std::string>& notes) const {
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

// Viewers need a name, and a CSV file has none.
inline std::string ViewerName(const Record& record) {
  return record.map.allocator_name.empty() ? "bfc" : record.map.allocator_name;
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_CONVERT_TIMELINE_H_
