#include "tools/cli/report/history.h"

#include <algorithm>

#include "absl/base/macros.h"
#include "allocator/base/align.h"
#include "tools/cli/readers/trace_facts.h"

namespace bfc {
namespace {

// Calls `next` once for each of the `curve.samples` samples, and keeps some of them in `curve.points`. It also moves
// each of `curve.failures`, which must be in time order, to the first sample at or after it.
template <typename NextSample>
void Thin(uint64_t max_runs, UsageCurve& curve, NextSample next) {
  // Each run keeps two samples, so thinning saves nothing until there are more than two for each run.
  if (curve.samples > 2 * max_runs) curve.run_length = (curve.samples + max_runs - 1) / max_runs;
  auto failure = curve.failures.begin();
  std::vector<CurvePoint> run;
  for (uint64_t first = 0; first < curve.samples; first += curve.run_length) {
    run.resize(std::min(curve.run_length, curve.samples - first));
    std::generate(run.begin(), run.end(), next);
    const auto by_bytes = [](const CurvePoint& a, const CurvePoint& b) { return a.bytes < b.bytes; };
    const auto lowest = std::min_element(run.begin(), run.end(), by_bytes);
    const auto highest = std::max_element(run.begin(), run.end(), by_bytes);
    for (auto point = run.begin(); point != run.end(); ++point) {
      const uint64_t index = first + (point - run.begin());
      const bool last = index + 1 == curve.samples;
      bool keep = point == lowest || point == highest || index == 0 || last;
      for (; failure != curve.failures.end() && (last || failure->point.time <= point->time); ++failure) {
        failure->point = *point;
        keep = true;
      }
      if (keep) curve.points.push_back(*point);
    }
  }
}

// Where the record's map falls in its history, or UINT64_MAX for the end. A map normally comes at the end. The
// exception is one that a replay made, since the replay may have failed part of the way through. Such a map can be told
// by its having both a trace and the name of a backing, which only bfc records.
uint64_t TimeOfMap(const Record& record) {
  if (!record.trace || record.map.backing.empty()) return UINT64_MAX;
  const std::vector<TraceEvent>& events = record.trace->events;
  uint64_t actions = 0;
  for (uint64_t i = 0; i < events.size(); ++i) {
    // Requests for no bytes never reach the allocator.
    if (events[i].bytes != 0 && actions++ == record.map.action_count)
      return SaturatingSub(i, record.trace->initial_events);
  }
  return UINT64_MAX;
}

}  // namespace

UsageCurve MakeUsageCurve(const Record& record, uint64_t max_runs) {
  ABSL_ASSERT(max_runs != 0);
  UsageCurve curve;
  const std::vector<Snapshot>& snapshots = record.map.history.snapshots;
  curve.from_trace = record.trace && !record.trace->events.empty();
  if (!curve.from_trace && snapshots.empty()) return curve;

  if (curve.from_trace) {
    for (const TraceFailure& failure : record.trace->failures) {
      curve.failures.push_back({{SaturatingSub(failure.before_event, record.trace->initial_events)}, failure.bytes});
    }
    std::stable_sort(curve.failures.begin(), curve.failures.end(),
                     [](const CurveFailure& a, const CurveFailure& b) { return a.point.time < b.point.time; });
  }
  if (curve.failures.empty() && record.map.failure) {
    curve.failures.push_back({{TimeOfMap(record)}, record.map.failure->requested_bytes});
  }

  if (curve.from_trace) {
    const EventTrace& trace = *record.trace;
    curve.samples = trace.events.size() - trace.initial_events + 1;
    uint64_t time = 0;
    uint64_t applied = 0;
    uint64_t bytes = 0;
    Thin(max_runs, curve, [&] {
      for (; applied < trace.initial_events + time; ++applied) {
        const TraceEvent& event = trace.events[applied];
        bytes = event.action == TraceAction::kAlloc ? bytes + event.bytes : bytes - event.bytes;
      }
      return CurvePoint{time++, bytes};
    });
  } else {
    curve.samples = snapshots.size();
    curve.overwritten = record.map.history.overwritten;
    auto snapshot = snapshots.begin();
    uint64_t time = 0;
    Thin(max_runs, curve, [&] {
      time = std::max(time, snapshot->action_count);
      return CurvePoint{time, (snapshot++)->bytes_in_use};
    });
  }
  return curve;
}

MemoryMap BlocksLiveAt(const EventTrace& trace, uint64_t time) {
  MemoryMap map;
  map.owners = trace.owners;
  map.action_count = time;
  for (const uint64_t index : LiveAllocations(trace, trace.initial_events + time)) {
    const TraceEvent& event = trace.events[index];
    map.chunks.push_back({.size = event.bytes,
                          .requested_size = event.bytes,
                          .action_count = SaturatingSub(index + 1, trace.initial_events),
                          .step = event.step,
                          .owner = event.owner,
                          .state = ChunkState::kLive});
  }
  return map;
}

}  // namespace bfc
