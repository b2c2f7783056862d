// Reclaims the labels that nothing uses any more, so that a program can make new ones for ever.
//
// Blocks and traces carry a label's id without holding it, so counting holds is not enough. This is an incremental
// mark-and-sweep collector. A sweep:
//   1. nominates every label that has no hold. Only a holder can put a label on a new block, and taking a hold ends the
//      nomination, so a label that stays nominated gains no new use;
//   2. scans each LabelSource, and keeps the labels that it finds;
//   3. waits for the LabelReadGuards that may have copied ids before the scan;
//   4. reclaims the labels that are still nominated.
//
// There is no background thread. Whoever makes a new label does one short step of the sweep, and no step waits for a
// pool. Thread-safe.
#ifndef BFC_ALLOCATOR_HISTORY_LABEL_SWEEPER_H_
#define BFC_ALLOCATOR_HISTORY_LABEL_SWEEPER_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

#include "allocator/history/event_ring.h"
#include "allocator/history/trace_log.h"

namespace bfc {

// The part of a source that one step scans.
struct LabelSlice {
  static constexpr uint64_t kLength = 256;

  uint64_t first = 0;
  // The scan sets ids[i] to the label at position first + i, and leaves it 0 if there is none.
  std::array<uint32_t, kLength> ids = {};
};

enum class ScanResult {
  kBusy,  // The scan would have had to wait, and did nothing. A later step asks for the same slice.
  kMore,  // The source has positions after this slice.
  kDone,
};

// Registers something that stores label ids, so that every sweep scans it, for as long as this object lives.
//
// Sources are scanned slice by slice, oldest source first, while the program goes on. For no id to be missed, it must
// keep its position within a source, and may be copied only to a newer source, as from a freed block to a trace.
//
// `scan` runs under the sweeper's lock, so it must not block or make a label. Hold none of a pool's locks while making
// or destroying a source.
class LabelSource {
 public:
  using Scan = std::function<ScanResult(LabelSlice& slice)>;

  explicit LabelSource(Scan scan);
  ~LabelSource();

  LabelSource(const LabelSource&) = delete;
  LabelSource& operator=(const LabelSource&) = delete;

 private:
  const Scan scan_;
};

// Protects the ids that are copied out of a source while this object lives, as by a dump. They keep their names until
// it is destroyed, even if the source drops them first.
class LabelReadGuard {
 public:
  LabelReadGuard();
  ~LabelReadGuard();

  LabelReadGuard(const LabelReadGuard&) = delete;
  LabelReadGuard& operator=(const LabelReadGuard&) = delete;

 private:
  const uint64_t era_;  // The sweeper's era when the reading began.
};

// Does one step, if a sweep is running or due. Call it before adding a label, with no lock held.
void SweepLabels();

// The scan of a ring whose newest entry has the number `written`. An entry's position is its slot.
template <typename Entry>
ScanResult ScanRing(const EventRing<Entry>& ring, uint64_t written, LabelSlice& slice) {
  const uint64_t end = std::min(written + 1, ring.capacity());
  for (uint64_t i = 0; i < LabelSlice::kLength && slice.first + i < end; ++i) {
    // An entry that is being written can be passed over: its writer has a hold on the label.
    if (Entry entry; ring.GetSlot(slice.first + i, entry)) slice.ids[i] = entry.label;
  }
  return slice.first + LabelSlice::kLength < end ? ScanResult::kMore : ScanResult::kDone;
}

// The scan of a trace log. A trace never reads entries from before it began, so a log with no listener keeps no label.
inline ScanResult ScanTraceLog(const TraceLog& log, LabelSlice& slice) {
  return log.has_listeners() ? ScanRing(log.ring(), log.ring().appended(), slice) : ScanResult::kDone;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_LABEL_SWEEPER_H_
