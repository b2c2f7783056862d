#include "allocator/growth/pin_set.h"

#include <algorithm>

namespace bfc {

void PinSet::Add(uint64_t block, AddressRange pages) {
  pins_.emplace(block, pages);
  is_covered_stale_ = true;
}

bool PinSet::Remove(uint64_t block) {
  const auto pin = pins_.lower_bound(block);
  if (pin == pins_.end() || pin->first != block) return false;
  pins_.erase(pin);
  is_covered_stale_ = true;
  return true;
}

const std::vector<AddressRange>& PinSet::Covered() {
  if (!is_covered_stale_) return covered_;
  covered_.clear();
  // The pins are sorted by their blocks' addresses, which also sorts them by their first pages.
  for (const auto& [block, pages] : pins_) {
    if (covered_.empty() || covered_.back().end() <= pages.address) {
      covered_.push_back(pages);
    } else {
      covered_.back().bytes = std::max(covered_.back().end(), pages.end()) - covered_.back().address;
    }
  }
  is_covered_stale_ = false;
  return covered_;
}

std::span<const AddressRange> PinSet::Overlapping(AddressRange range) {
  const std::vector<AddressRange>& covered = Covered();
  const auto first =
      std::ranges::partition_point(covered, [&](AddressRange pin) { return pin.end() <= range.address; });
  return {first, std::ranges::partition_point(first, covered.end(),
                                              [&](AddressRange pin) { return pin.address < range.end(); })};
}

std::vector<AddressRange> PinSet::Unpinned(AddressRange range) {
  std::vector<AddressRange> parts;
  uint64_t cursor = range.address;
  for (const AddressRange& pin : Overlapping(range)) {
    if (cursor < pin.address) parts.push_back({cursor, pin.address - cursor});
    cursor = pin.end();
  }
  if (cursor < range.end()) parts.push_back({cursor, range.end() - cursor});
  return parts;
}

}  // namespace bfc
