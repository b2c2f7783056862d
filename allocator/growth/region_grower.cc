// growth=fixed and growth=regions: memory comes and goes in whole regions.
#include <algorithm>

#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/growth/grower.h"

namespace bfc {
namespace {

// The driver's granularity, and the host's huge page.
constexpr uint64_t kSmallestStep = 2 * kMiB;
// The pool doubles until its steps are this large, which bounds what it holds and does not need.
constexpr uint64_t kLargestStep = kGiB;

class RegionGrower final : public Grower {
 public:
  RegionGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits, bool fixed)
      : Grower(memory, backing, limits), fixed_(fixed) {}

  absl::StatusOr<bool> Extend(BlockSpec spec, bool may_release) override {
    if (fixed_) return memory_.pool_bytes == 0 ? Add(AlignDown(limits_.limit, kUnit), {kUnit}) : false;
    absl::StatusOr<bool> added = AddFor(spec);
    const bool no_room = added.ok() ? !*added : absl::IsResourceExhausted(added.status());
    if (!no_room || !may_release) return added;
    BFC_ASSIGN_OR_RETURN(const uint64_t released, Trim());
    return released == 0 ? added : AddFor(spec);
  }

  absl::StatusOr<uint64_t> Trim() override {
    const uint64_t before = memory_.pool_bytes;
    BFC_RETURN_IF_ERROR(RemoveIdleRegions([this](AddressRange region) { return backing_.Release(region); }));
    return before - memory_.pool_bytes;
  }

  void ReleaseAll(absl::FunctionRef<void(AddressRange)> released) override {
    for (const ChunkRef sentinel : memory_.heap.regions()) {
      const AddressRange region = RangeOf(sentinel);
      if (OrNoHostMemory([&] { return backing_.Release(region); }).ok()) released(region);
    }
  }

 private:
  void Removed(AddressRange region) override { Count({region, false}); }

  // If the limit has no room for the worst gap that alignment could leave, the real one may be less.
  absl::StatusOr<bool> AddFor(BlockSpec spec) {
    const uint64_t padded = spec.size + Excess(spec.alignment, backing_.alignment());
    return Add(std::clamp(AlignDown(LimitRoom(), kUnit), spec.size, padded), spec);
  }

  // Adds a region of at least `need`, if the spec fits in it.
  absl::StatusOr<bool> Add(uint64_t need, BlockSpec spec) {
    if (need > LimitRoom()) return false;
    BFC_ASSIGN_OR_RETURN(const uint64_t device_room, DeviceRoom());
    if (need > device_room && IsDeviceRoomBinding()) return DeviceRefusal(need, device_room);

    // A whole number of such requests leaves no useless tail if more of them follow.
    const uint64_t step = std::clamp(memory_.pool_bytes, kSmallestStep, kLargestStep);
    uint64_t bytes = AlignUp(std::max(need, step - step % need), kSmallestStep);
    bytes = std::max(need, std::min({bytes, AlignDown(LimitRoom(), kUnit), AlignDown(device_room, kSmallestStep)}));
    absl::StatusOr<uint64_t> address = backing_.Acquire(bytes);
    while (absl::IsResourceExhausted(address.status()) && bytes > need) {
      bytes = std::max(need, AlignDown(bytes / 2, kSmallestStep));
      address = backing_.Acquire(bytes);
    }
    BFC_RETURN_IF_ERROR(address.status());

    const bool fits = spec.alignment == kUnit || AlignUp(*address, spec.alignment) + spec.size <= *address + bytes;
    const absl::Status adopted = fits ? OrNoHostMemory([&] { return Adopt({*address, bytes}); }) : absl::OkStatus();
    if (!fits || !adopted.ok()) backing_.Release({*address, bytes}).IgnoreError();
    BFC_RETURN_IF_ERROR(adopted);
    return fits;
  }

  absl::Status Adopt(AddressRange region) {
    if (region.address == 0 || region.address % std::max(kUnit, backing_.alignment()) != 0) {
      return absl::FailedPreconditionError("the backing gave a region that is null or not aligned as it promised");
    }
    for (const AddressRange& other : Regions()) {
      if (region.address < other.end() && other.address < region.end()) {
        return absl::FailedPreconditionError("the backing gave a region that overlaps an earlier one");
      }
    }
    ExpectEvents(1);
    SpinLockHolder hold(memory_.lock);
    if (!memory_.heap.ReserveRecords()) return NoHostMemory();
    memory_.heap.AddRegion(region.address, region.bytes);
    Count({region, true});
    return absl::OkStatus();
  }

  const bool fixed_;
};

}  // namespace

std::unique_ptr<Grower> MakeRegionGrower(PoolMemory& memory, Backing& backing, GrowthLimits limits, bool fixed) {
  return std::make_unique<RegionGrower>(memory, backing, limits, fixed);
}

}  // namespace bfc
