// Which pages of a paged pool have memory behind them: one bit a page, up to the last page that was ever backed.
//
// A reservation is a range of address space with one size of page. Reservations do not overlap, and every range
// that is passed in lies within one. In a pool that is not paged there are none, and everything counts as backed.
//
// Copyable. Not thread-safe.
#ifndef BFC_ALLOCATOR_STATE_PAGE_BITMAP_H_
#define BFC_ALLOCATOR_STATE_PAGE_BITMAP_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/core/chunk.h"
#include "bfc/backing.h"

namespace bfc {

class PageBitmap {
 public:
  // `page_bytes` is that of the large zone, or 0 for a pool that is not paged.
  explicit PageBitmap(uint64_t page_bytes);

  uint64_t page_bytes() const { return page_bytes_; }
  uint64_t PageBytesAt(uint64_t address) const { return uint64_t{1} << At(address).page_shift; }
  Zone ZoneAt(uint64_t address) const { return At(address).zone; }
  // Empty if the pool has none.
  AddressRange small_zone() const;

  // Until pages are moved or trimmed, a zone is backed from its start up to some address. So the fast path gets its
  // answer from one comparison, and reads no bits. If this is false, the range may still be backed.
  bool IsInBackedPrefix(Zone zone, AddressRange range) const { return range.end() <= backed_below_[zone]; }
  bool IsBacked(AddressRange range) const;
  // Visits the runs of `range` whose pages are all backed, or all not, in address order. Each is as long as it can be.
  void ForEachRun(AddressRange range, bool backed, absl::FunctionRef<void(AddressRange)> visit) const;
  uint64_t CountBytes(AddressRange range, bool backed) const;

  // The whole pages that cover a range, and those that lie inside it. Unless paged, both give the range itself.
  AddressRange Around(AddressRange range) const;
  AddressRange Within(AddressRange range) const;

  void AddReservation(AddressRange range, Zone zone, uint64_t page_bytes);
  void RemoveReservation(uint64_t address);
  // Makes room for the bits of these pages, so that Set cannot fail.
  void Prepare(AddressRange pages);
  // `pages` is whole pages that have been prepared.
  void Set(AddressRange pages, bool backed);

  uint64_t bookkeeping_bytes() const;

 private:
  struct Reservation {
    AddressRange range;
    Zone zone = kLargeZone;
    int page_shift = 0;
    uint64_t first_unbacked = 0;  // Every page before this one is backed.
    std::vector<uint64_t> bits;   // Pages past its end are not backed.

    uint64_t PageOf(uint64_t address) const { return (address - range.address) >> page_shift; }
    uint64_t AddressOf(uint64_t page) const { return range.address + (page << page_shift); }
    // The first page in [page, end) that is `backed`, or `end`.
    uint64_t Find(uint64_t page, uint64_t end, bool backed) const;
  };

  // The index of the first reservation that ends after `address`.
  size_t IndexOf(uint64_t address) const;
  // The reservation that `address` is in.
  const Reservation& At(uint64_t address) const;
  void UpdateBackedBelow();

  std::array<uint64_t, kZones> backed_below_;  // The end of each zone's backed prefix.
  uint64_t page_bytes_;
  std::vector<Reservation> reservations_;  // In address order.
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STATE_PAGE_BITMAP_H_
