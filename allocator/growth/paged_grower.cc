// growth=paged: the heap's regions are reserved address space, backed page by page.
//
// Placement ignores what is backed, so it depends only on the live blocks. A page is idle when it
// lies wholly inside a hole of the common lane, which no stream or graph can still touch. Its bit
// is cleared before it is unmapped and set after it is mapped, so a thread that sees the bit may
// use the page.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/growth/grower.h"

namespace bfc {
namespace {

class PagedGrower final : public Grower {
 public:
  PagedGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits, VirtualMemory& virtual_memory)
      : Grower(memory, backing, limits), virtual_memory_(virtual_memory), page_(virtual_memory.page_bytes()) {}

  absl::Status Adopt(AddressRange reservation) {
    LockHolder hold(memory_.lock);
    if (!memory_.heap.ReserveRecords()) return NoHostMemory();
    memory_.pages.AddReservation(reservation);
    absl::Cleanup undo = [&] { memory_.pages.RemoveReservation(reservation.address); };
    memory_.heap.AddRegion(reservation.address, reservation.bytes);
    std::move(undo).Cancel();
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Extend(Shape shape, bool may_release) override {
    const uint64_t need = AlignUp(shape.size + Excess(shape.alignment, page_), page_);
    if (need > kMaxBytes) return false;
    absl::Status reserved = Reserve(need);
    if (absl::IsResourceExhausted(reserved) && may_release) {
      BFC_RETURN_IF_ERROR(Trim().status());
      BFC_RETURN_IF_ERROR(RemoveIdleRegions([this](AddressRange range) { return Unreserve(range); }));
      reserved = Reserve(need);
    }
    BFC_RETURN_IF_ERROR(reserved);
    return true;
  }

  absl::StatusOr<bool> Back(AddressRange range, bool may_release) override {
    const AddressRange pages = memory_.pages.Around(range);
    const uint64_t missing = Missing(pages);
    if (missing == 0) return true;
    BFC_ASSIGN_OR_RETURN(const uint64_t device_room, DeviceRoom());
    const uint64_t over_limit = Excess(missing, AlignDown(LimitRoom(), page_));
    const uint64_t shortfall = std::max(over_limit, Excess(missing, AlignDown(device_room, page_)));

    const absl::Cleanup end_batch = [this] { virtual_memory_.ReleaseSpares(); };
    if (shortfall != 0) {
      BFC_ASSIGN_OR_RETURN(const uint64_t idle, may_release ? Evict(shortfall, shortfall) : uint64_t{0});
      if (idle < over_limit) return false;
      if (idle < shortfall) return DeviceRefusal(missing - idle, device_room);
    }
    absl::Status mapped = MapMissing(pages);
    if (absl::IsResourceExhausted(mapped) && may_release) {
      // The device has less than it said, or says nothing. Move pages rather than ask for more.
      BFC_ASSIGN_OR_RETURN(const uint64_t idle, Evict(0, Missing(pages)));
      if (idle != 0) mapped = MapMissing(pages);
    }
    BFC_RETURN_IF_ERROR(mapped);
    return true;
  }

  Place CheapestPlace(Shape shape) const override {
    const Chunks chunks = memory_.heap.chunks();
    const Bins& bins = memory_.heap.bins(kCommonLane);
    Place best;
    uint64_t best_cost = UINT64_MAX;
    for (ChunkRef ref = bins.BestFit(chunks, shape.size); ref != kNoChunk; ref = bins.Next(chunks, ref)) {
      // The pages at a hole's two ends hold live bytes already, so using them is free.
      const Chunk& hole = chunks[ref];
      const AddressRange inner = memory_.pages.Within({hole.address, hole.size});
      for (const uint64_t address :
           {AlignUp(hole.address, shape.alignment), AlignDown(hole.end() - shape.size, shape.alignment)}) {
        if (address < hole.address || address + shape.size > hole.end()) continue;
        const AddressRange pages = memory_.pages.Around({address, shape.size});
        const uint64_t cost = Excess(std::min(pages.end(), inner.end()), std::max(pages.address, inner.address));
        if (cost < best_cost) {
          best = {ref, address, shape.size};
          best_cost = cost;
        }
      }
    }
    return best;
  }

  Place BackedPlace(Shape shape) const override {
    const Chunks chunks = memory_.heap.chunks();
    const Bins& bins = memory_.heap.bins(kCommonLane);
    Place found;
    for (ChunkRef ref = bins.BestFit(chunks, shape.size); ref != kNoChunk && !found; ref = bins.Next(chunks, ref)) {
      memory_.pages.ForEachRun({chunks[ref].address, chunks[ref].size}, true, [&](AddressRange run) {
        const uint64_t address = AlignUp(run.address, shape.alignment);
        if (!found && address + shape.size <= run.end()) found = {ref, address, shape.size};
      });
    }
    return found;
  }

  absl::StatusOr<uint64_t> Trim() override {
    const absl::Cleanup end_batch = [this] { virtual_memory_.ReleaseSpares(); };
    return Evict(0, UINT64_MAX);
  }

  void ReleaseAll(absl::FunctionRef<void(AddressRange)> released) override {
    for (const ChunkRef edge : memory_.heap.regions()) {
      bool unmapped = true;
      memory_.pages.ForEachRun(RangeOf(edge), true, [&](AddressRange run) {
        unmapped = unmapped && Unmap(run).ok();
        if (unmapped) released(run);
      });
      if (unmapped) OrNoHostMemory([&] { return virtual_memory_.Unreserve(RangeOf(edge)); }).IgnoreError();
    }
    virtual_memory_.ReleaseSpares();
  }

 private:
  void Removed(AddressRange reservation) override { memory_.pages.RemoveReservation(reservation.address); }

  // Only a Grower changes the page table, so it can read it without the lock.
  uint64_t Missing(AddressRange pages) const { return memory_.pages.CountBytes(pages, false); }

  std::vector<AddressRange> Runs(AddressRange range, bool backed) const {
    std::vector<AddressRange> runs;
    memory_.pages.ForEachRun(range, backed, [&runs](AddressRange run) { runs.push_back(run); });
    return runs;
  }

  absl::Status Reserve(uint64_t need) {
    // Address space that is refused is scarce, so fall back to little rather than to all that is left.
    constexpr uint64_t kModestReservation = kGiB;
    uint64_t bytes = std::max(need, RoomyReservation(limits_.limit, page_));
    absl::StatusOr<uint64_t> address = virtual_memory_.Reserve(bytes);
    while (absl::IsResourceExhausted(address.status()) && bytes > need) {
      bytes = std::max(need, AlignDown(std::min(bytes / 2, kModestReservation), page_));
      address = virtual_memory_.Reserve(bytes);
    }
    BFC_RETURN_IF_ERROR(address.status());
    absl::Status adopted = OrNoHostMemory([&] { return Adopt({*address, bytes}); });
    if (!adopted.ok()) virtual_memory_.Unreserve({*address, bytes}).IgnoreError();
    return adopted;
  }

  absl::Status Unreserve(AddressRange reservation) {
    // A block freed since the last eviction may have left pages behind.
    const std::vector<AddressRange> runs = Runs(reservation, true);
    ExpectEvents(runs.size());
    BFC_RETURN_IF_ERROR(UnmapRuns(runs));
    return virtual_memory_.Unreserve(reservation);
  }

  absl::Status MapMissing(AddressRange pages) {
    {
      LockHolder hold(memory_.lock);
      memory_.pages.Prepare(pages);
    }
    const std::vector<AddressRange> runs = Runs(pages, false);
    ExpectEvents(runs.size());
    for (size_t i = 0; i < runs.size(); ++i) {
      absl::Status mapped = OrNoHostMemory([&] { return virtual_memory_.Map(runs[i]); });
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
    return OrNoHostMemory([&] { return virtual_memory_.Unmap(run); });
  }

  void Gained(AddressRange run) {
    LockHolder hold(memory_.lock);
    memory_.pages.Set(run, true);
    Count({run, true});
  }

  // Unmaps idle pages, up to `most` bytes, unless there are fewer than `least`. Returns the bytes found.
  absl::StatusOr<uint64_t> Evict(uint64_t least, uint64_t most) {
    std::vector<AddressRange> victims;
    uint64_t found = 0;
    {
      LockHolder hold(memory_.lock);
      const Chunks chunks = memory_.heap.chunks();
      const Bins& bins = memory_.heap.bins(kCommonLane);
      // Best fit comes last to the far ends of the largest holes, and those make the longest runs.
      for (ChunkRef ref = bins.Last(chunks); ref != kNoChunk && chunks[ref].size >= page_ && found < most;
           ref = bins.Previous(chunks, ref)) {
        const std::vector<AddressRange> runs =
            Runs(memory_.pages.Within({chunks[ref].address, chunks[ref].size}), true);
        for (auto run = runs.rbegin(); run != runs.rend() && found < most; ++run) {
          const uint64_t bytes = std::min(run->bytes, most - found);
          victims.push_back({run->end() - bytes, bytes});
          found += bytes;
        }
      }
      if (found < least) return found;
      ExpectEvents(victims.size());
      for (const AddressRange& run : victims) memory_.pages.Set(run, false);
    }
    BFC_RETURN_IF_ERROR(UnmapRuns(victims));
    return found;
  }

  // No other thread may be able to reach the runs. Those left after an error count as backed.
  absl::Status UnmapRuns(const std::vector<AddressRange>& runs) {
    absl::Status status;
    for (const AddressRange& run : runs) {
      if (status.ok()) status = Unmap(run);
      LockHolder hold(memory_.lock);
      memory_.pages.Set(run, !status.ok());
      if (status.ok()) Count({run, false});
    }
    return status;
  }

  VirtualMemory& virtual_memory_;
  const uint64_t page_;
};

}  // namespace

uint64_t RoomyReservation(uint64_t limit, uint64_t page_bytes) {
  // Holes cost only address space. A pool that does use all this up reserves as much again.
  return AlignUp(std::clamp(4 * limit, 64 * kMiB, kTiB), page_bytes);
}

absl::StatusOr<std::unique_ptr<Grower>> MakePagedGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits,
                                                        VirtualMemory& virtual_memory, AddressRange reservation) {
  auto grower = std::make_unique<PagedGrower>(memory, backing, limits, virtual_memory);
  if (reservation.bytes != 0) BFC_RETURN_IF_ERROR(grower->Adopt(reservation));
  return grower;
}

}  // namespace bfc
