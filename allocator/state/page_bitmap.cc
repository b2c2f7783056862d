#include "allocator/state/page_bitmap.h"

#include <algorithm>
#include <bit>

#include "absl/base/macros.h"
#include "allocator/base/align.h"

namespace bfc {

PageBitmap::PageBitmap(uint64_t page_bytes) : page_bytes_(page_bytes) {
  backed_below_.fill(page_bytes == 0 ? UINT64_MAX : 0);
}

uint64_t PageBitmap::Reservation::Find(uint64_t page, uint64_t end, bool backed) const {
  if (!backed) page = std::max(page, first_unbacked);
  for (; page < end && page / 64 < bits.size(); page = AlignDown(page, 64) + 64) {
    const uint64_t word = (backed ? bits[page / 64] : ~bits[page / 64]) >> page % 64;
    if (word != 0) return std::min(end, page + std::countr_zero(word));
  }
  return backed ? end : std::min(page, end);
}

size_t PageBitmap::IndexOf(uint64_t address) const {
  return std::partition_point(reservations_.begin(), reservations_.end(),
                              [address](const Reservation& other) { return other.range.end() <= address; }) -
         reservations_.begin();
}

const PageBitmap::Reservation& PageBitmap::At(uint64_t address) const {
  const size_t index = IndexOf(address);
  ABSL_ASSERT(index < reservations_.size() && reservations_[index].range.address <= address);
  return reservations_[index];
}

AddressRange PageBitmap::small_zone() const {
  for (const Reservation& reservation : reservations_) {
    if (reservation.zone == kSmallZone) return reservation.range;
  }
  return {};
}

bool PageBitmap::IsBacked(AddressRange range) const {
  if (page_bytes_ == 0) return true;
  const Reservation& reservation = At(range.address);
  const uint64_t end = reservation.PageOf(range.end() - 1) + 1;
  return reservation.Find(reservation.PageOf(range.address), end, false) == end;
}

void PageBitmap::ForEachRun(AddressRange range, bool backed, absl::FunctionRef<void(AddressRange)> visit) const {
  if (range.bytes == 0) return;
  if (page_bytes_ == 0) {
    if (backed) visit(range);
    return;
  }
  const Reservation& reservation = At(range.address);
  const uint64_t end = reservation.PageOf(range.end() - 1) + 1;
  for (uint64_t page = reservation.PageOf(range.address); (page = reservation.Find(page, end, backed)) < end;) {
    const uint64_t start = std::max(range.address, reservation.AddressOf(page));
    page = reservation.Find(page, end, !backed);
    visit({start, std::min(range.end(), reservation.AddressOf(page)) - start});
  }
}

uint64_t PageBitmap::CountBytes(AddressRange range, bool backed) const {
  uint64_t bytes = 0;
  ForEachRun(range, backed, [&bytes](AddressRange run) { bytes += run.bytes; });
  return bytes;
}

AddressRange PageBitmap::Around(AddressRange range) const {
  if (page_bytes_ == 0) return range;
  const uint64_t page = PageBytesAt(range.address);
  const uint64_t start = AlignDown(range.address, page);
  return {start, AlignUp(range.end(), page) - start};
}

AddressRange PageBitmap::Within(AddressRange range) const {
  if (page_bytes_ == 0) return range;
  const uint64_t page = PageBytesAt(range.address);
  const uint64_t start = AlignUp(range.address, page);
  return {start, SaturatingSub(AlignDown(range.end(), page), start)};
}

void PageBitmap::AddReservation(AddressRange range, Zone zone, uint64_t page_bytes) {
  reservations_.insert(reservations_.begin() + IndexOf(range.address),
                       {.range = range, .zone = zone, .page_shift = std::countr_zero(page_bytes)});
  UpdateBackedBelow();
}

void PageBitmap::RemoveReservation(uint64_t address) {
  ABSL_ASSERT(At(address).range.address == address);
  reservations_.erase(reservations_.begin() + IndexOf(address));
  UpdateBackedBelow();
}

void PageBitmap::Prepare(AddressRange pages) {
  Reservation& reservation = reservations_[IndexOf(pages.address)];
  const uint64_t words = (reservation.PageOf(pages.end()) + 63) / 64;
  if (reservation.bits.size() < words) reservation.bits.resize(words);
}

void PageBitmap::Set(AddressRange pages, bool backed) {
  Reservation& reservation = reservations_[IndexOf(pages.address)];
  const uint64_t first = reservation.PageOf(pages.address);
  const uint64_t end = reservation.PageOf(pages.end());
  ABSL_ASSERT(Around(pages) == pages && end <= reservation.bits.size() * 64);
  for (uint64_t page = first; page < end;) {
    const uint64_t count = std::min(end - page, 64 - page % 64);
    const uint64_t mask = ~uint64_t{0} >> (64 - count) << page % 64;
    uint64_t& word = reservation.bits[page / 64];
    word = backed ? word | mask : word & ~mask;
    page += count;
  }
  reservation.first_unbacked = backed ? reservation.Find(0, reservation.PageOf(reservation.range.end()), false)
                                      : std::min(reservation.first_unbacked, first);
  UpdateBackedBelow();
}

void PageBitmap::UpdateBackedBelow() {
  backed_below_.fill(0);
  // Downwards, so that each zone ends up with the prefix of its lowest reservation.
  for (auto reservation = reservations_.rbegin(); reservation != reservations_.rend(); ++reservation) {
    backed_below_[reservation->zone] = reservation->AddressOf(reservation->first_unbacked);
  }
}

uint64_t PageBitmap::bookkeeping_bytes() const {
  uint64_t bytes = 0;
  for (const Reservation& reservation : reservations_) bytes += sizeof(Reservation) + reservation.bits.capacity() * 8;
  return bytes;
}

}  // namespace bfc
