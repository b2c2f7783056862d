// What the report draws from a record's history: the curve of memory in use, and the blocks live at one moment.
//
// Time is counted in allocations and frees. For a trace, it starts after the events that allocate what was already
// live. Plain data, with no threading rule.
#ifndef BFC_TOOLS_CLI_REPORT_HISTORY_H_
#define BFC_TOOLS_CLI_REPORT_HISTORY_H_

#include <cstdint>
#include <vector>

#include "allocator/dump/memory_map.h"
#include "tools/cli/readers/document.h"

namespace bfc {

// The bytes in use after `time` allocations and frees.
struct CurvePoint {
  uint64_t time = 0;
  uint64_t bytes = 0;

  friend bool operator==(const CurvePoint&, const CurvePoint&) = default;
};

struct CurveFailure {
  CurvePoint point;
  uint64_t request_bytes = 0;
};

// A long history is thinned. Its samples are cut into runs of `run_length`, and each run keeps its highest and lowest.
// The first sample, the last and those at failures are kept too. Nothing is averaged, so every point is a true sample,
// and a spike is drawn at its full height unless a higher one falls in the same run.
struct UsageCurve {
  std::vector<CurvePoint> points;  // In time order. Empty if the record has no history.
  std::vector<CurveFailure> failures;
  uint64_t samples = 0;  // Before thinning.
  uint64_t run_length = 1;
  // How many actions before the first sample the source's history ring had already overwritten.
  uint64_t overwritten = 0;
  // If so, the bytes are those requested. Otherwise they come from a dump's snapshots, and include padding.
  bool from_trace = false;
};

inline constexpr uint64_t kCurveRuns = uint64_t{1} << 17;

// Uses the record's trace if it has one, and otherwise the map's snapshots. `max_runs` must not be 0.
UsageCurve MakeUsageCurve(const Record& record, uint64_t max_runs = kCurveRuns);

// The blocks that are live at `time`, as chunks with sizes, owners and ages, but no addresses.
MemoryMap BlocksLiveAt(const EventTrace& trace, uint64_t time);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_REPORT_HISTORY_H_
