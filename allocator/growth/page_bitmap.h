// Which pages of a paged pool have memory behind them: one bit a page, up to the last ever backed.
//
// In a pool that is not paged, everything counts as backed. Each reservation has its own size of page,
// and a range never spans two. Copyable, and not thread-safe.
#ifndef BFC_ALLOCATOR_GROWTH_PAGE_BITMAP_H_
#define BFC_ALLOCATOR_GROWTH_PAGE_BITMAP_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/core/chunk.h"
#include "bfc/backing.h"

namespace bfc {

class PageBitmap {
 public:
  // That of the main zone, or 0 for a pool that is not paged.
  explicit PageBitmap(uint64_t page_bytes);

  uint64_t page_bytes() const { return page_bytes_; }
  uint64_t PageBytesAt(uint64_t address) const { return uint64_t{1} << reservations_[IndexOf(address)].page_shift; }
  // Empty if the pool has none.
  AddressRange small_zone() const;

  // Until pages are moved or trimmed, a zone is backed from its start up to some address, so the hot
  // path needs one comparison and no bits.
  bool IsSurelyBacked(Zone zone, AddressRange range) const { return range.end() <= backed_below_[zone]; }
  bool IsBacked(AddressRange range) const;
  // Visits each longest part of `range` whose pages are all backed, or all not, in address order.
  void ForEachRun(AddressRange range, bool backed, absl::FunctionRef<void(AddressRange)> visit) const;
  uint64_t CountBytes(AddressRange range, bool backed) const;

  // The whole pages that cover a range, and those that lie inside it. Unless paged, the range itself.
  AddressRange Around(AddressRange range) const;
  AddressRange Within(AddressRange range) const;

  void AddReservation(AddressRange range, Zone zone, uint64_t page_bytes);
  void RemoveReservation(uint64_t address);
  // Makes room for the range's bits, so that Set cannot fail.
  void Prepare(AddressRange pages);
  void Set(AddressRange pages, bool backed);

  uint64_t bookkeeping_bytes() const;

 private:
  struct Reservation {
    AddressRange range;
    Zone zone = kLargeZone;
    int page_shift = 0;
    uint64_t first_unbacked = 0;
    std::vector<uint64_t> bits;

    uint64_t PageOf(uint64_t address) const { return (address - range.address) >> page_shift; }
    uint64_t AddressOf(uint64_t page) const { return range.address + (page << page_shift); }
    // The first page in [page, end) that is `backed`, or `end`.
    uint64_t Find(uint64_t page, uint64_t end, bool backed) const;
  };

  size_t IndexOf(uint64_t address) const;
  void UpdateBackedBelow();

  std::array<uint64_t, kZones> backed_below_;
  uint64_t page_bytes_;
  std::vector<Reservation> reservations_;  // In address order.
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_GROWTH_PAGE_BITMAP_H_
