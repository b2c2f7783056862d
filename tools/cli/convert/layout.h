// Layout: an address for every block of a trace, and the segments that hold them. XSpace and PyTorch's snapshots need
// these, and not every source records them.
//
// A block occupies ExtentOf(its size) bytes. No two live blocks overlap, and each block that is never freed lies inside
// one of the final segments. Plain data, with no threading rule.
#ifndef BFC_TOOLS_CLI_CONVERT_LAYOUT_H_
#define BFC_TOOLS_CLI_CONVERT_LAYOUT_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/readers/event_trace.h"
#include "tools/cli/readers/segment_set.h"

namespace bfc {

// The address space that a block occupies. The formats match a free to its allocation by address, so even a block of
// 0 bytes needs an address of its own.
inline uint64_t ExtentOf(uint64_t bytes) { return RoundRequest(std::max<uint64_t>(bytes, 1)); }

struct Layout {
  // The addresses and segments come from a replay by bfc, not from the source.
  bool replayed = false;
  // The source's segments were missing or unusable, so the segments are all the pages that any block ever touches.
  bool segments_inferred = false;
  // How many blocks had no size or no address. They are given addresses in one extra segment above all the others.
  uint64_t unaddressed_blocks = 0;

  std::vector<uint64_t> addresses;  // Indexed by block.
  std::vector<PoolChange> pool_changes;
  std::vector<Segment> final_segments;
  // The indexes of the events that allocate the blocks that are never freed, in address order.
  std::vector<uint64_t> live_at_end;
};

// Uses the trace's own addresses if it has them and they never overlap. Otherwise it replays the trace to get some.
absl::StatusOr<Layout> LayOut(const EventTrace& trace);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_CONVERT_LAYOUT_H_
