#include "tools/cli/convert/layout.h"

#include <utility>

#include "absl/container/btree_map.h"
#include "allocator/base/align.h"
#include "tools/cli/readers/trace_facts.h"
#include "tools/cli/replay/replay.h"

namespace bfc {
namespace {

constexpr uint64_t kPageBytes = 2 * kMiB;
// Addresses above this are not used, so that there is room for the extra segment that PlaceUnaddressedBlocks adds.
constexpr uint64_t kHighestAddress = uint64_t{1} << 62;

bool HasAddress(const TraceEvent& event, const std::vector<uint64_t>& addresses) {
  return event.bytes != 0 && addresses[event.block] != 0;
}

// Whether every block allocated during the recording has an address, and no two live blocks overlap. They can overlap
// if a free was lost, or if the recorded allocator rounded sizes less than ExtentOf does.
bool HasUsableAddresses(const EventTrace& trace) {
  if (trace.addresses.empty()) return false;
  absl::btree_map<uint64_t, uint64_t> ends;
  for (uint64_t index = 0; index < trace.events.size(); ++index) {
    const TraceEvent& event = trace.events[index];
    if (!HasAddress(event, trace.addresses)) {
      if (event.bytes != 0 && event.action == TraceAction::kAlloc && index >= trace.initial_events) return false;
      continue;
    }
    const uint64_t address = trace.addresses[event.block];
    if (event.action == TraceAction::kFree) {
      ends.erase(address);
      continue;
    }
    const uint64_t end = address + ExtentOf(event.bytes);
    const auto above = ends.lower_bound(end);
    if (address > kHighestAddress || (above != ends.begin() && std::prev(above)->second > address)) return false;
    ends.insert(above, {address, end});
  }
  return std::all_of(trace.pool_changes.begin(), trace.pool_changes.end(),
                     [](const PoolChange& change) { return change.range.end() <= kHighestAddress; });
}

absl::Status TakeFromReplay(const EventTrace& trace, Layout& layout) {
  Progress progress("Replaying");
  absl::StatusOr<ReplayResult> result = Replay(trace, {.keep_layout = true}, &progress);
  if (!result.ok() || result->failure) {
    return BadInput("the history has no addresses, and a replay could not give it any: ",
                    result.ok() ? result->failure->message : std::string(result.status().message()));
  }
  layout.replayed = true;
  layout.addresses = std::move(result->addresses);
  layout.pool_changes = std::move(result->pool_changes);
  return absl::OkStatus();
}

// One segment for each run of adjacent pages that some block touches.
std::vector<PoolChange> InferSegments(const EventTrace& trace, const std::vector<uint64_t>& addresses) {
  absl::btree_map<uint64_t, uint64_t> ends;
  for (const TraceEvent& event : trace.events) {
    if (!HasAddress(event, addresses)) continue;
    uint64_t& end = ends[addresses[event.block] / kPageBytes * kPageBytes];
    end = std::max(end, AlignUp(addresses[event.block] + ExtentOf(event.bytes), kPageBytes));
  }
  std::vector<PoolChange> segments;
  for (const auto& [address, end] : ends) {
    if (segments.empty() || segments.back().range.end() < address) segments.push_back({.range = {address, 0}});
    AddressRange& range = segments.back().range;
    range.bytes = std::max(range.bytes, end - range.address);
  }
  return segments;
}

std::vector<Segment> FinalSegments(const std::vector<PoolChange>& changes) {
  SegmentSet segments;
  for (const PoolChange& change : changes) segments.Apply(change);
  return segments.Segments();
}

bool SegmentsHoldLiveBlocks(const EventTrace& trace, const Layout& layout) {
  const std::vector<Segment> segments = FinalSegments(layout.pool_changes);
  return std::all_of(layout.live_at_end.begin(), layout.live_at_end.end(), [&](uint64_t index) {
    const TraceEvent& event = trace.events[index];
    if (!HasAddress(event, layout.addresses)) return true;
    const uint64_t address = layout.addresses[event.block];
    const auto segment = std::partition_point(segments.begin(), segments.end(),
                                              [address](const Segment& one) { return one.range.end() <= address; });
    return segment != segments.end() && segment->range.address <= address &&
           address + ExtentOf(event.bytes) <= segment->range.end();
  });
}

// Gives an address, in an extra segment, to each block that has none. These are the blocks of 0 bytes, and the one
// block that a reader adds to stand for all the memory that was allocated before a profile began.
void PlaceUnaddressedBlocks(const EventTrace& trace, Layout& layout) {
  uint64_t highest = 0;
  for (const PoolChange& change : layout.pool_changes) highest = std::max(highest, change.range.end());
  for (const TraceEvent& event : trace.events) {
    if (event.bytes != 0) highest = std::max(highest, layout.addresses[event.block] + ExtentOf(event.bytes));
  }
  AddressRange range = {AlignUp(highest, kPageBytes) + kPageBytes, 0};
  std::vector<uint64_t> vacant;
  for (const TraceEvent& event : trace.events) {
    if (HasAddress(event, layout.addresses)) continue;
    uint64_t& address = layout.addresses[event.block];
    if (event.action == TraceAction::kFree) {
      vacant.push_back(address);
      continue;
    }
    ++layout.unaddressed_blocks;
    if (event.bytes == 0 && !vacant.empty()) {
      address = vacant.back();
      vacant.pop_back();
    } else {
      address = range.end();
      range.bytes += ExtentOf(event.bytes);
    }
  }
  if (range.bytes != 0) layout.pool_changes.insert(layout.pool_changes.begin(), {.range = range});
}

}  // namespace

absl::StatusOr<Layout> LayOut(const EventTrace& trace) {
  Layout layout = {.live_at_end = LiveAllocations(trace, trace.events.size())};
  if (HasUsableAddresses(trace)) {
    layout.addresses = trace.addresses;
    layout.pool_changes = trace.pool_changes;
  } else if (absl::Status status = TakeFromReplay(trace, layout); !status.ok()) {
    return status;
  }
  if ((layout.pool_changes.empty() && !layout.replayed) || !SegmentsHoldLiveBlocks(trace, layout)) {
    layout.segments_inferred = true;
    layout.pool_changes = InferSegments(trace, layout.addresses);
  }
  PlaceUnaddressedBlocks(trace, layout);
  layout.final_segments = FinalSegments(layout.pool_changes);
  std::sort(layout.live_at_end.begin(), layout.live_at_end.end(), [&](uint64_t a, uint64_t b) {
    return layout.addresses[trace.events[a].block] < layout.addresses[trace.events[b].block];
  });
  return layout;
}

}  // namespace bfc
