// growth=paged: the heap's regions are reserved address space, backed page by page.
//
// While the limit has room, placement ignores what is backed, so it depends only on the live blocks.
// A page is idle when it lies wholly inside a part of a common hole that no stream or graph can still
// touch. Its bit is cleared before it is unmapped and set after it is mapped, so a thread that sees
// the bit may use the page.
#include <algorithm>
#include <array>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/growth/grower.h"

namespace bfc {
namespace {

class PagedGrower final : public Grower {
 public:
  PagedGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits, VirtualMemory& pages,
              VirtualMemory& small_pages)
      : Grower(memory, backing, limits), zones_{&pages, &small_pages}, page_(pages.page_bytes()) {}

  absl::Status Adopt(AddressRange reservation, Zone zone) {
    SpinLockHolder hold(memory_.lock);
    if (!memory_.heap.ReserveRecords()) return NoHostMemory();
    memory_.pages.AddReservation(reservation, zone, zones_[zone]->page_bytes());
    absl::Cleanup undo = [&] { memory_.pages.RemoveReservation(reservation.address); };
    zone == kSmallZone ? memory_.heap.AddSmallZone(reservation.address, reservation.bytes, SmallBlockLimit())
                       : memory_.heap.AddRegion(reservation.address, reservation.bytes);
    std::move(undo).Cancel();
    return absl::OkStatus();
  }

  // A pool works without one, so where address space is scarce the main zone gets it all.
  void TryAddSmallZone() {
    // The zone may leave most of a page unused, which a smaller pool would notice.
    constexpr uint64_t kFewestPages = 16;
    const uint64_t small_page = zones_[kSmallZone]->page_bytes();
    if (SmallBlockLimit() <= kUnit || limits_.limit < kFewestPages * small_page) return;
    const uint64_t roomy = RoomyReservation(limits_.limit, page_);
    // Both at once, so that they lie the same way in every pool.
    if (memory_.heap.regions().empty() && !Reserve(roomy, roomy, kLargeZone).ok()) return;
    const uint64_t bytes = AlignUp(roomy / 2, small_page);
    Reserve(bytes, bytes, kSmallZone).IgnoreError();
  }

  absl::StatusOr<bool> Extend(BlockSpec spec, bool may_release) override {
    const uint64_t need = AlignUp(spec.size + Excess(spec.alignment, page_), page_);
    if (need > kMaxBytes) return false;
    const uint64_t wanted = std::max(need, RoomyReservation(limits_.limit, page_));
    absl::Status reserved = Reserve(need, wanted, kLargeZone);
    if (absl::IsResourceExhausted(reserved) && may_release) {
      BFC_RETURN_IF_ERROR(Trim().status());
      BFC_RETURN_IF_ERROR(RemoveIdleRegions([this](AddressRange range) { return Unreserve(range); }));
      reserved = Reserve(need, wanted, kLargeZone);
    }
    BFC_RETURN_IF_ERROR(reserved);
    return true;
  }

  absl::StatusOr<bool> Back(AddressRange range, bool may_release) override {
    const AddressRange pages = memory_.pages.Around(range);
    const uint64_t missing = Missing(pages);
    if (missing == 0) return true;
    const uint64_t over_limit = Excess(missing, LimitRoom());
    if (over_limit != 0 && !may_release) return false;
    BFC_ASSIGN_OR_RETURN(const uint64_t device_room, IsDeviceRoomBinding() ? DeviceRoom() : UINT64_MAX);
    const uint64_t shortfall = std::max(over_limit, Excess(missing, device_room));

    const absl::Cleanup end_batch = [this] { ReleaseSpares(); };
    const Zone zone = memory_.heap.ZoneAt(range.address);
    if (shortfall != 0) {
      BFC_ASSIGN_OR_RETURN(const uint64_t idle, may_release ? Evict(shortfall, shortfall, zone) : uint64_t{0});
      if (idle < over_limit) return false;
      if (idle < shortfall) return DeviceRefusal(missing - idle, device_room);
    }
    absl::Status mapped = MapUnlessRefused(pages);
    if (absl::IsResourceExhausted(mapped) && may_release) {
      // The device is full. Move pages rather than ask for more.
      BFC_RETURN_IF_ERROR(Evict(0, Missing(pages), zone).status());
      mapped = MapUnlessRefused(pages);
    }
    BFC_RETURN_IF_ERROR(mapped);
    return true;
  }

  void ForgetRefusal() override { refused_bytes_ = UINT64_MAX; }

  absl::StatusOr<uint64_t> Trim() override {
    const absl::Cleanup end_batch = [this] { ReleaseSpares(); };
    return Evict(0, UINT64_MAX, std::nullopt);
  }

  void ReleaseAll(absl::FunctionRef<void(AddressRange)> released) override {
    for (const ChunkRef sentinel : memory_.heap.regions()) {
      bool unmapped = true;
      memory_.pages.ForEachRun(RangeOf(sentinel), true, [&](AddressRange run) {
        unmapped = unmapped && Unmap(run).ok();
        if (unmapped) released(run);
      });
      if (unmapped)
        OrNoHostMemory([&] { return PagesOf(RangeOf(sentinel)).Unreserve(RangeOf(sentinel)); }).IgnoreError();
    }
    ReleaseSpares();
  }

 private:
  void Removed(AddressRange reservation) override { memory_.pages.RemoveReservation(reservation.address); }

  // A higher limit leaves the main zone less fragmented, but each zone then needs room for its own peak.
  uint64_t SmallBlockLimit() const { return std::min(256 * kKiB, page_ / 8); }

  void ReleaseSpares() {
    zones_[kLargeZone]->ReleaseSpares();
    if (zones_[kSmallZone] != zones_[kLargeZone]) zones_[kSmallZone]->ReleaseSpares();
  }

  // Only a Grower changes the zones and the page table, so it can read them without the lock.
  VirtualMemory& PagesOf(AddressRange range) const { return *zones_[memory_.heap.ZoneAt(range.address)]; }
  uint64_t Missing(AddressRange pages) const { return memory_.pages.CountBytes(pages, false); }

  std::vector<AddressRange> Runs(AddressRange range, bool backed) const {
    std::vector<AddressRange> runs;
    memory_.pages.ForEachRun(range, backed, [&runs](AddressRange run) { runs.push_back(run); });
    return runs;
  }

  absl::Status Reserve(uint64_t need, uint64_t wanted, Zone zone) {
    // Address space that is refused is scarce, so fall back to little rather than to all that is left.
    constexpr uint64_t kModestReservation = kGiB;
    VirtualMemory& space = *zones_[zone];
    uint64_t bytes = wanted;
    const auto reserve = [&] { return OrNoHostMemory([&] { return space.Reserve(bytes); }); };
    absl::StatusOr<uint64_t> address = reserve();
    while (absl::IsResourceExhausted(address.status()) && bytes > need) {
      bytes = std::max(need, AlignDown(std::min(bytes / 2, kModestReservation), page_));
      address = reserve();
    }
    BFC_RETURN_IF_ERROR(address.status());
    absl::Status adopted = OrNoHostMemory([&] { return Adopt({*address, bytes}, zone); });
    if (!adopted.ok()) OrNoHostMemory([&] { return space.Unreserve({*address, bytes}); }).IgnoreError();
    return adopted;
  }

  absl::Status Unreserve(AddressRange reservation) {
    // A block freed since the last eviction may have left pages behind.
    const std::vector<AddressRange> runs = Runs(reservation, true);
    ExpectEvents(runs.size());
    BFC_RETURN_IF_ERROR(UnmapRuns(runs));
    return PagesOf(reservation).Unreserve(reservation);
  }

  // A refused call may have mapped and unmapped all that the device has free, which takes seconds.
  absl::Status MapUnlessRefused(AddressRange pages) {
    const uint64_t missing = Missing(pages);
    if (missing >= refused_bytes_) return refusal_;
    absl::Status mapped = MapMissing(pages);
    if (absl::IsResourceExhausted(mapped)) {
      refused_bytes_ = missing;
      refusal_ = mapped;
    }
    return mapped;
  }

  absl::Status MapMissing(AddressRange pages) {
    {
      SpinLockHolder hold(memory_.lock);
      memory_.pages.Prepare(pages);
    }
    const std::vector<AddressRange> runs = Runs(pages, false);
    ExpectEvents(runs.size());
    for (size_t i = 0; i < runs.size(); ++i) {
      absl::Status mapped = OrNoHostMemory([&] { return PagesOf(pages).Map(runs[i]); });
      if (mapped.ok()) continue;
      // Undo the earlier runs. One that will not go stays in the pool, idle.
      while (i-- > 0) {
        if (!Unmap(runs[i]).ok()) Gained(runs[i]);
      }
      return mapped;
    }
    for (const AddressRange& run : runs) Gained(run);
    return absl::OkStatus();
  }

  absl::Status Unmap(AddressRange run) {
    return OrNoHostMemory([&] { return PagesOf(run).Unmap(run); });
  }

  void Gained(AddressRange run) {
    SpinLockHolder hold(memory_.lock);
    memory_.pages.Set(run, true);
    Count({run, true});
  }

  // The idle pages of a hole that have no pin, in address order. Needs the lock.
  std::vector<AddressRange> IdleRuns(const Chunk& hole) {
    std::vector<AddressRange> runs;
    memory_.heap.merged().ForEachPart(memory_.heap.chunks(), hole, [&](MergedFrees::Part part) {
      if (part.timestamp != 0) return true;
      for (const AddressRange& pages : pins().Unpinned(memory_.pages.Within({part.address, part.size}))) {
        memory_.pages.ForEachRun(pages, true, [&runs](AddressRange run) { runs.push_back(run); });
      }
      return true;
    });
    return runs;
  }

  // Unmaps idle pages until they make `most` bytes, unless they make less than `least`. Returns the
  // bytes found. The pages count as moved if a zone is `taking` them.
  absl::StatusOr<uint64_t> Evict(uint64_t least, uint64_t most, std::optional<Zone> taking) {
    std::vector<AddressRange> victims;
    uint64_t found = 0;
    {
      SpinLockHolder hold(memory_.lock);
      const Chunks chunks = memory_.heap.chunks();
      uint64_t pages = 0;
      for (const Zone zone : {taking.value_or(kLargeZone), taking == kSmallZone ? kLargeZone : kSmallZone}) {
        const Bins& bins = memory_.heap.bins(kCommonList, zone);
        const uint64_t page = zones_[zone]->page_bytes();
        // Best fit comes last to the far ends of the largest holes, and those make the longest runs.
        for (ChunkRef ref = bins.Last(chunks); ref != kNoChunk && chunks[ref].size >= page && found < most;
             ref = bins.Previous(chunks, ref)) {
          const std::vector<AddressRange> runs = IdleRuns(chunks[ref]);
          for (auto run = runs.rbegin(); run != runs.rend() && found < most; ++run) {
            const uint64_t bytes = AlignUp(std::min(run->bytes, most - found), page);
            victims.push_back({run->end() - bytes, bytes});
            found += bytes;
            pages += bytes / page;
          }
        }
      }
      if (found < least) return found;
      ExpectEvents(victims.size());
      for (const AddressRange& run : victims) memory_.pages.Set(run, false);
      if (taking) memory_.page_moves += pages;
    }
    if (found != 0) ForgetRefusal();
    BFC_RETURN_IF_ERROR(UnmapRuns(victims));
    // Pages of another size cannot be mapped again as they are, so the device gets them back first.
    for (VirtualMemory* const space : zones_) {
      if (taking && space != zones_[*taking]) space->ReleaseSpares();
    }
    return found;
  }

  // No other thread may be able to usable the runs. Those left after an error count as backed.
  absl::Status UnmapRuns(const std::vector<AddressRange>& runs) {
    absl::Status status;
    for (const AddressRange& run : runs) {
      if (status.ok()) status = Unmap(run);
      SpinLockHolder hold(memory_.lock);
      memory_.pages.Set(run, !status.ok());
      if (status.ok()) Count({run, false});
    }
    return status;
  }

  const std::array<VirtualMemory*, kZones> zones_;
  const uint64_t page_;  // Of the main zone.
  uint64_t refused_bytes_ = UINT64_MAX;
  absl::Status refusal_;
};

}  // namespace

uint64_t RoomyReservation(uint64_t limit, uint64_t page_bytes) {
  // Holes cost only address space. A pool that does use all this up reserves as much again.
  return AlignUp(std::clamp(4 * limit, 64 * kMiB, kTiB), page_bytes);
}

absl::StatusOr<std::unique_ptr<Grower>> MakePagedGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits,
                                                        VirtualMemory& pages, VirtualMemory& small_pages,
                                                        AddressRange reservation) {
  auto grower = std::make_unique<PagedGrower>(memory, backing, limits, pages, small_pages);
  if (reservation.bytes != 0) BFC_RETURN_IF_ERROR(grower->Adopt(reservation, kLargeZone));
  grower->TryAddSmallZone();
  return grower;
}

}  // namespace bfc
