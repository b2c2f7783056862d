#include "allocator/pool_labels.h"

#include "allocator/pool_state.h"

namespace bfc {
namespace {

// A live block never changes its record, so a scan in slices cannot miss one.
ScanResult ScanBlocks(const PoolState& state, LabelSlice& slice) {
  const auto* const records = reinterpret_cast<const Chunk*>(state.heap.records());
  const uint64_t end = state.heap.record_bytes() / sizeof(Chunk);
  for (uint64_t i = 0; i < LabelSlice::kLength && slice.first + i < end; ++i) {
    const Chunk& chunk = records[slice.first + i];
    if ((chunk.tag & kLiveTag) != 0) slice.ids[i] = chunk.label;
  }
  return slice.first + LabelSlice::kLength < end ? ScanResult::kMore : ScanResult::kDone;
}

ScanResult ScanActions(const PoolState& state, LabelSlice& slice) {
  return state.actions != nullptr ? ScanRing(*state.actions, state.ring.actions(), slice) : ScanResult::kDone;
}

// The thread that sweeps is only making a label, and must not wait behind a long section such as a dump's copy.
ScanResult IfUnlocked(decltype(ScanBlocks) scan, const PoolState& state,
                      LabelSlice& slice) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (!state.lock.TryAcquire()) return ScanResult::kBusy;
  const ScanResult result = scan(state, slice);
  state.lock.Release();
  return result;
}

}  // namespace

PoolLabels::PoolLabels(const PoolState& state)
    : blocks_([&state](LabelSlice& slice) { return IfUnlocked(ScanBlocks, state, slice); }),
      actions_([&state](LabelSlice& slice) { return IfUnlocked(ScanActions, state, slice); }),
      failures_([&state](LabelSlice& slice) { return ScanNotes(state.failure_log, slice); }) {}

}  // namespace bfc
