// Reclaims the labels that nothing uses any more, so that a program can make new ones for ever.
//
// Blocks and traces carry a label's id without holding it. So a sweep:
//   1. nominates every label that has no hold. Only a holder can put a label on a new block, and taking a hold
//      ends the nomination;
//   2. scans each LabelSource, and keeps the labels that it finds;
//   3. waits for the LabelReaders that may have copied ids before the scan;
//   4. reclaims the labels that are still nominated.
// Each new label pays for one short step of this, and no step waits for a pool. Thread-safe.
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
  std::array<uint32_t, kLength> ids = {};  // To be filled with the labels at the positions from `first` on.
};

enum class ScanResult {
  kBusy,  // Nothing was scanned. A later step asks for the same slice.
  kMore,
  kDone,
};

// Has `scan` called in every sweep, for as long as it lives. An id must keep its position in a source, and may pass
// only to a source that was made later, as from a freed block to a trace. Make and destroy it with no pool's lock.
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

// Ids that are copied from a source while this exists keep their names for as long as it does.
class LabelReader {
 public:
  LabelReader();
  ~LabelReader();

  LabelReader(const LabelReader&) = delete;
  LabelReader& operator=(const LabelReader&) = delete;

 private:
  const uint64_t era_;
};

// Does a step, if a sweep is running or due. Call it before adding a label, with no lock held.
void SweepLabels();

// Scans a ring that has been given `written` entries, numbered up to that.
template <typename Entry>
ScanResult ScanRing(const EventRing<Entry>& ring, uint64_t written, LabelSlice& slice) {
  const uint64_t end = std::min(written + 1, ring.capacity());
  for (uint64_t i = 0; i < LabelSlice::kLength && slice.first + i < end; ++i) {
    // An entry that is being written can be passed over: its writer has a hold on the label.
    if (Entry entry; ring.GetSlot(slice.first + i, entry)) slice.ids[i] = entry.label;
  }
  return slice.first + LabelSlice::kLength < end ? ScanResult::kMore : ScanResult::kDone;
}

// No trace reads the notes from before it began, so a log with no listener keeps no label.
inline ScanResult ScanNotes(const NoteLog& log, LabelSlice& slice) {
  return log.is_on() ? ScanRing(log.ring(), log.ring().appended(), slice) : ScanResult::kDone;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_LABEL_SWEEPER_H_
