#include "allocator/pool/label_sources.h"

namespace bfc {
namespace {

// A live block never changes its record, so a scan in slices cannot miss one.
ScanResult ScanBlocks(const PoolState& state, LabelSlice& slice) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
  const Heap& heap = state.heap();
  const uint64_t end = heap.record_bytes() / sizeof(Chunk);
  for (uint64_t i = 0; i < LabelSlice::kLength && slice.first + i < end; ++i) {
    const Chunk& chunk = heap.chunks()[(slice.first + i) * kRefStride];
    if (chunk.is_live()) slice.ids[i] = chunk.label;
  }
  return slice.first + LabelSlice::kLength < end ? ScanResult::kMore : ScanResult::kDone;
}

ScanResult ScanActions(const PoolState& state, LabelSlice& slice) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
  const EventRing<Action>* const log = state.accounting().action_log();
  return log != nullptr ? ScanRing(*log, state.now(), slice) : ScanResult::kDone;
}

// The thread that sweeps is only making a label, so it must not wait behind a long holder of the lock, such as a dump.
ScanResult ScanIfUnlocked(ScanResult (*scan)(const PoolState&, LabelSlice&), const PoolState& state,
                          LabelSlice& slice) {
  if (!state.lock().TryAcquire()) return ScanResult::kBusy;
  const ScanResult result = scan(state, slice);
  state.lock().Release();
  return result;
}

}  // namespace

LabelSources::LabelSources(const PoolState& state)
    : blocks_([&state](LabelSlice& slice) { return ScanIfUnlocked(ScanBlocks, state, slice); }),
      actions_([&state](LabelSlice& slice) { return ScanIfUnlocked(ScanActions, state, slice); }),
      failures_([&state](LabelSlice& slice) { return ScanTraceLog(state.logs().failures, slice); }) {}

}  // namespace bfc
