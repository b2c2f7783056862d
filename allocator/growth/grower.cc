#include "allocator/growth/grower.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"

namespace bfc {

absl::StatusOr<uint64_t> Grower::DeviceRoom() const {
  if (overcommits_ && limits_.headroom == 0) return UINT64_MAX;
  BFC_ASSIGN_OR_RETURN(const std::optional<DeviceTotals> totals, backing_.Totals());
  overcommits_ = !totals || totals->overcommits;
  if (!totals || (overcommits_ && limits_.headroom == 0)) return UINT64_MAX;
  return Excess(totals->free_bytes, limits_.headroom);
}

absl::Status Grower::DeviceRefusal(uint64_t bytes, uint64_t room) const {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the pool needs ", FormatBytes(bytes), " more, and the device has ", FormatBytes(room), " to give",
      limits_.headroom == 0 ? "" : absl::StrCat(" beyond the headroom of ", FormatBytes(limits_.headroom))));
}

void Grower::Count(RegionEvent event) {
  memory_.pool_bytes += event.gained ? event.range.bytes : -event.range.bytes;
  memory_.peak_pool_bytes = std::max(memory_.peak_pool_bytes, memory_.pool_bytes);
  ++memory_.backing_calls;
  events_.push_back(event);
}

std::vector<AddressRange> Grower::Regions() const {
  SpinLockHolder hold(memory_.lock);
  std::vector<AddressRange> regions;
  for (const ChunkRef sentinel : memory_.heap.regions()) regions.push_back(RangeOf(sentinel));
  return regions;
}

absl::Status Grower::RemoveIdleRegions(absl::FunctionRef<absl::Status(AddressRange)> release) {
  Heap& heap = memory_.heap;
  const size_t count = Regions().size();
  ExpectEvents(count);
  for (size_t index = count; index-- > 0;) {
    ChunkRef sentinel;
    Place claimed;
    {
      SpinLockHolder hold(memory_.lock);
      sentinel = heap.regions()[index];
      if (!heap.IsIdle(sentinel) || pins_.Unpinned(RangeOf(sentinel)) != std::vector{RangeOf(sentinel)}) continue;
      const Chunk& region = heap.chunks()[sentinel];
      claimed = heap.Claim({region.next, region.address, region.size});
    }
    const absl::Status released = OrNoHostMemory([&] { return release({claimed.address, claimed.size}); });
    SpinLockHolder hold(memory_.lock);
    heap.Abandon(claimed);
    BFC_RETURN_IF_ERROR(released);
    heap.RemoveIdleRegion(sentinel);
    Removed({claimed.address, claimed.size});
  }
  return absl::OkStatus();
}

}  // namespace bfc
