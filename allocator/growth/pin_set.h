// The memory that a program has pinned with PinPages, and that a pool may therefore neither move nor release.
//
// A pin is named by the address of the block that it was put on, and lasts until it is removed, even if that block is
// freed. Pins may overlap. Not thread-safe.
#ifndef BFC_ALLOCATOR_GROWTH_PIN_SET_H_
#define BFC_ALLOCATOR_GROWTH_PIN_SET_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "bfc/backing.h"

namespace bfc {

class PinSet {
 public:
  void Add(uint64_t block, AddressRange pages);
  // Removes the block's oldest pin. Returns false if it has none.
  bool Remove(uint64_t block);

  // What the pins cover, in address order, as ranges that do not overlap. Valid until the next Add or Remove.
  const std::vector<AddressRange>& Covered();
  // Those of the covered ranges that overlap `range`.
  std::span<const AddressRange> Overlapping(AddressRange range);
  // The parts of `range` that no pin covers, in address order.
  std::vector<AddressRange> Unpinned(AddressRange range);

 private:
  std::multimap<uint64_t, AddressRange> pins_;
  std::vector<AddressRange> covered_;  // A cache, worked out again at the first use after a change.
  bool is_covered_stale_ = false;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_PIN_SET_H_
