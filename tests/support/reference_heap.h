// Best fit with coalescing, written to be obviously right: a sorted map, searched from end to end.
#ifndef BFC_TESTS_SUPPORT_REFERENCE_HEAP_H_
#define BFC_TESTS_SUPPORT_REFERENCE_HEAP_H_

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>

#include "bfc/backing.h"

namespace bfc {

class ReferenceHeap {
 public:
  explicit ReferenceHeap(bool classic) : classic_(classic) {}

  void AddRegion(AddressRange region) { pieces_[region.address] = {region.bytes, region.address, false}; }

  // Blocks of less than `below` bytes go there while they fit, and no others do.
  void AddSmallZone(AddressRange region, uint64_t below) {
    AddRegion(region);
    small_zone_ = region.address;
    small_below_ = below;
  }

  // False unless the region is one hole.
  bool RemoveRegion(AddressRange region) {
    if (region.address == small_zone_) small_zone_ = small_below_ = 0;
    const Piece piece = pieces_.at(region.address);
    pieces_.erase(region.address);
    return !piece.live && piece.size == region.bytes;
  }

  // Where a block would go.
  std::optional<AddressRange> BestFit(uint64_t bytes, uint64_t alignment) const {
    const uint64_t size = (bytes + 255) / 256 * 256;
    const std::optional<AddressRange> small = size < small_below_ ? BestFitIn(true, size, alignment) : std::nullopt;
    return small ? small : BestFitIn(false, size, alignment);
  }

  // False unless the block lies inside one hole.
  bool Take(AddressRange block) {
    const auto later = pieces_.upper_bound(block.address);
    if (later == pieces_.begin()) return false;
    const auto [start, hole] = *std::prev(later);
    const uint64_t end = start + hole.size;
    if (hole.live || block.end() > end) return false;
    pieces_[start].size = block.address - start;
    pieces_[block.address] = {block.bytes, hole.region, true};
    if (block.end() != end) pieces_[block.end()] = {end - block.end(), hole.region, false};
    return true;
  }

  std::optional<AddressRange> Allocate(uint64_t bytes, uint64_t alignment) {
    const std::optional<AddressRange> block = BestFit(bytes, alignment);
    if (block) Take(*block);
    return block;
  }

  template <typename Visit>
  void ForEachHole(Visit visit) const {
    for (const auto& [start, piece] : pieces_) {
      if (!piece.live) visit(AddressRange{start, piece.size});
    }
  }

  uint64_t holes() const {
    return std::count_if(pieces_.begin(), pieces_.end(), [](const auto& entry) { return !entry.second.live; });
  }

  void Free(uint64_t address) {
    const auto it = pieces_.find(address);
    it->second.live = false;
    MergeWithNext(it);
    if (it != pieces_.begin()) MergeWithNext(std::prev(it));
  }

 private:
  struct Piece {
    uint64_t size;
    uint64_t region;
    bool live;
  };

  std::optional<AddressRange> BestFitIn(bool small_zone, uint64_t size, uint64_t alignment) const {
    std::optional<AddressRange> best;
    uint64_t best_hole = UINT64_MAX;
    for (const auto& [start, piece] : pieces_) {
      const uint64_t aligned = (start + alignment - 1) / alignment * alignment;
      if ((piece.region == small_zone_) != small_zone) continue;
      if (piece.live || aligned + size > start + piece.size || piece.size >= best_hole) continue;
      const uint64_t room = start + piece.size - aligned;
      const bool split = !classic_ || room >= 2 * size || room - size >= 128 << 20;
      best = {aligned, split ? size : room};
      best_hole = piece.size;
    }
    return best;
  }

  void MergeWithNext(std::map<uint64_t, Piece>::iterator it) {
    const auto next = std::next(it);
    if (next == pieces_.end() || it->second.live || next->second.live || it->second.region != next->second.region)
      return;
    it->second.size += next->second.size;
    pieces_.erase(next);
  }

  const bool classic_;
  uint64_t small_zone_ = 0;
  uint64_t small_below_ = 0;
  std::map<uint64_t, Piece> pieces_;
};

}  // namespace bfc

#endif  // BFC_TESTS_SUPPORT_REFERENCE_HEAP_H_
