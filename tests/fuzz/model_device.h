// A backing that knows which of its bytes are held, can fail on cue, and ends the run at any misuse.
// Its regions touch one another, and it never gives an address twice. Not thread-safe.
#ifndef BFC_TESTS_FUZZ_MODEL_DEVICE_H_
#define BFC_TESTS_FUZZ_MODEL_DEVICE_H_

#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "allocator/base/align.h"
#include "bfc/backing.h"
#include "tests/fuzz/require.h"
#include "tests/survival/failing_host.h"

namespace bfc {

class ModelDevice final : public Backing, public VirtualMemory {
 public:
  struct Traits {
    uint64_t capacity = 0;
    uint64_t page = 0;
    uint64_t longest_reservation = 0;
    bool tells_totals = false;
    bool descends = false;  // Each region lies below the last, as with mmap.
  };

  explicit ModelDevice(Traits traits) : traits_(traits) {}

  absl::StatusOr<uint64_t> Acquire(uint64_t bytes) override {
    const FailingHost exempt(nullptr);
    REQUIRE(bytes != 0 && bytes % kMinAlignment == 0);
    if (fault.Strikes()) return error;
    if (bytes > room()) return absl::ResourceExhaustedError("the device is full");
    held_ += bytes;
    return newest_ = Add(bytes, kMinAlignment, "");
  }

  absl::Status Release(AddressRange region) override {
    const FailingHost exempt(nullptr);
    // A pool that hands back a region unused has nowhere to keep it if that fails.
    if (region.address != newest_ && fault.Strikes()) return error;
    on_loss(region);
    held_ -= region.bytes;
    return Remove(region);
  }

  absl::StatusOr<std::optional<DeviceTotals>> Totals() override {
    if (fault.Strikes()) return error;
    return traits_.tells_totals ? std::optional(DeviceTotals{traits_.capacity, room()}) : std::nullopt;
  }

  absl::StatusOr<VirtualMemory*> OpenVirtualMemory(uint64_t /*page_bytes*/, uint64_t /*limit_bytes*/) override {
    return this;
  }

  uint64_t page_bytes() const override { return traits_.page; }

  absl::StatusOr<uint64_t> Reserve(uint64_t bytes) override {
    const FailingHost exempt(nullptr);
    REQUIRE(bytes != 0 && bytes % traits_.page == 0);
    if (fault.Strikes()) return error;
    if (bytes > traits_.longest_reservation) return absl::ResourceExhaustedError("no such address space");
    return Add(bytes, traits_.page, std::string(bytes / traits_.page, kUnmapped));
  }

  absl::Status Unreserve(AddressRange range) override {
    const FailingHost exempt(nullptr);
    REQUIRE(Are(range, kUnmapped));
    return fault.Strikes() ? error : Remove(range);
  }

  absl::Status Map(AddressRange range) override {
    const FailingHost exempt(nullptr);
    if (fault.Strikes()) return error;
    if (range.bytes > room()) return absl::ResourceExhaustedError("the device is full");
    Change(range, kUnmapped, kMapped);
    held_ += range.bytes;
    return absl::OkStatus();
  }

  absl::Status Unmap(AddressRange range) override {
    const FailingHost exempt(nullptr);
    if (fault.Strikes()) return error;
    on_loss(range);
    Change(range, kMapped, kUnmapped);
    held_ -= range.bytes;
    return absl::OkStatus();
  }

  const Traits& traits() const { return traits_; }
  uint64_t held() const { return held_; }
  uint64_t room() const { return traits_.capacity - held_; }
  bool is_empty() const { return spaces_.empty(); }
  bool IsBacked(AddressRange range) { return Are(range, kMapped); }
  void ForEachBackedRun(AddressRange range, const std::function<void(AddressRange)>& visit) {
    const Space& space = SpaceOf(range);
    const auto address_of = [&](size_t page) { return space.range.address + page * traits_.page; };
    size_t page = (range.address - space.range.address) / traits_.page;
    while ((page = space.pages.find(kMapped, page)) != std::string::npos && address_of(page) < range.end()) {
      const uint64_t start = std::max(range.address, address_of(page));
      page = std::min(space.pages.find(kUnmapped, page), space.pages.size());
      visit({start, std::min(range.end(), address_of(page)) - start});
    }
  }
  // Call between a pool's operations.
  void Settle() { newest_ = 0; }

  Fault fault;
  absl::Status error;
  // A region or a reservation comes or goes.
  std::function<void(AddressRange, bool added)> on_space;
  // Memory is about to go.
  std::function<void(AddressRange)> on_loss;

 private:
  static constexpr char kMapped = 'm';
  static constexpr char kUnmapped = '-';

  struct Space {
    AddressRange range;
    std::string pages;  // Empty for a region.
  };

  uint64_t Add(uint64_t bytes, uint64_t alignment, std::string pages) {
    const uint64_t address = traits_.descends ? AlignDown(edge_ - bytes, alignment) : AlignUp(edge_, alignment);
    edge_ = traits_.descends ? address : address + bytes;
    spaces_[address + bytes] = {{address, bytes}, std::move(pages)};
    on_space({address, bytes}, true);
    return address;
  }

  absl::Status Remove(AddressRange range) {
    REQUIRE(SpaceOf(range).range == range);
    spaces_.erase(range.end());
    on_space(range, false);
    return absl::OkStatus();
  }

  Space& SpaceOf(AddressRange range) {
    const auto found = spaces_.lower_bound(range.end());
    REQUIRE(found != spaces_.end() && found->second.range.address <= range.address);
    return found->second;
  }

  bool Are(AddressRange range, char state) {
    const Space& space = SpaceOf(range);
    const uint64_t offset = range.address - space.range.address;
    return space.pages.find(state == kMapped ? kUnmapped : kMapped, offset / traits_.page) >
           (offset + range.bytes - 1) / traits_.page;
  }

  void Change(AddressRange range, char from, char to) {
    REQUIRE(range.bytes != 0 && (range.address | range.bytes) % traits_.page == 0 && Are(range, from));
    Space& space = SpaceOf(range);
    const uint64_t count = range.bytes / traits_.page;
    space.pages.replace((range.address - space.range.address) / traits_.page, count, count, to);
  }

  const Traits traits_;
  std::map<uint64_t, Space> spaces_;  // By their ends.
  uint64_t edge_ = uint64_t{1} << 47;
  uint64_t held_ = 0;
  uint64_t newest_ = 0;
};

}  // namespace bfc

#endif  // BFC_TESTS_FUZZ_MODEL_DEVICE_H_
