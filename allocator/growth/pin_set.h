// The memory that a program has pinned, and that a pool may therefore neither move nor release.
// A pin is named by the address of the block that it was put on, and outlives that block. Not thread-safe.
#ifndef BFC_ALLOCATOR_GROWTH_PIN_SET_H_
#define BFC_ALLOCATOR_GROWTH_PIN_SET_H_

#include <cstdint>
#include <map>
#include <vector>

#include "bfc/backing.h"

namespace bfc {

class PinSet {
 public:
  void Add(uint64_t block, AddressRange pages);
  // Takes off the block's oldest pin. Returns false if it has none.
  bool Remove(uint64_t block);

  // The longest parts of `range` that no pin covers, in address order.
  std::vector<AddressRange> Unpinned(AddressRange range);
  // What the pins cover, in address order, as ranges that do not overlap.
  const std::vector<AddressRange>& Covered();

 private:
  std::multimap<uint64_t, AddressRange> pins_;
  std::vector<AddressRange> covered_;
  bool is_covered_stale_ = false;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_PIN_SET_H_
