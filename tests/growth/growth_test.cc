// How pools grow, shrink and move pages, on simulated devices.
#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::HasSubstr;

constexpr uint64_t kPage = 2 * kMiB;

// A simulated device that lets a test see, delay or fail each call.
class SpiedDevice final : public Backing, public VirtualMemory {
 public:
  explicit SpiedDevice(const std::string& options = "")
      : inner_(Must(MakeBacking(Must(ParseOptions("backing=simulated," + options))))),
        pages_(Must(inner_->OpenVirtualMemory(0, 0))) {}

  std::function<absl::Status(std::string_view call, uint64_t bytes)> before = [](auto, auto) {
    return absl::OkStatus();
  };
  bool tells_totals = true;

  absl::StatusOr<uint64_t> Acquire(uint64_t bytes) override {
    const absl::Status status = before("acquire", bytes);
    return status.ok() ? inner_->Acquire(bytes) : status;
  }
  absl::Status Release(AddressRange range) override {
    const absl::Status status = before("release", range.bytes);
    return status.ok() ? inner_->Release(range) : status;
  }
  absl::StatusOr<std::optional<DeviceTotals>> Totals() override {
    return tells_totals ? inner_->Totals() : Backing::Totals();
  }
  absl::StatusOr<VirtualMemory*> OpenVirtualMemory(uint64_t /*page*/, uint64_t /*limit*/) override { return this; }

  uint64_t page_bytes() const override { return kPage; }
  absl::StatusOr<uint64_t> Reserve(uint64_t bytes) override {
    const absl::Status status = before("reserve", bytes);
    return status.ok() ? pages_->Reserve(bytes) : status;
  }
  absl::Status Unreserve(AddressRange range) override { return pages_->Unreserve(range); }
  absl::Status Map(AddressRange range) override {
    const absl::Status status = before("map", range.bytes);
    return status.ok() ? pages_->Map(range) : status;
  }
  absl::Status Unmap(AddressRange range) override {
    const absl::Status status = before("unmap", range.bytes);
    return status.ok() ? pages_->Unmap(range) : status;
  }

  uint64_t used() {
    const DeviceTotals totals = *Must(inner_->Totals());
    return totals.total_bytes - totals.free_bytes;
  }

 private:
  const std::shared_ptr<Backing> inner_;
  VirtualMemory* const pages_;
};

class Growing : public testing::TestWithParam<const char*> {
 protected:
  std::unique_ptr<BfcAllocator> Make(const std::string& options, std::shared_ptr<Backing> device = nullptr) {
    return MakeQuiet(std::string("backing=simulated,growth=") + GetParam() + "," + options,
                     {.backing = std::move(device)});
  }
};
INSTANTIATE_TEST_SUITE_P(, Growing, testing::Values("regions", "paged"), [](const auto& info) { return info.param; });

TEST_P(Growing, TrimmedMemoryGoesToAnotherPool) {
  const auto device = std::make_shared<SpiedDevice>("capacity=12GiB");
  const auto a = Make("", device);
  const auto b = Make("", device);
  std::vector<void*> blocks(9);
  for (void*& block : blocks) block = Must(a->Allocate(kGiB));
  for (void* block : blocks) ASSERT_OK(a->Deallocate(block));
  EXPECT_THAT(MessageOf(b->Allocate(4 * kGiB)), HasSubstr("(device_refused)"));
  EXPECT_EQ(Must(a->Trim()), 9 * kGiB);
  EXPECT_EQ(device->used(), 0);
  EXPECT_OK(b->Allocate(4 * kGiB).status());
  EXPECT_OK(a->Allocate(kGiB).status());
}

TEST_P(Growing, SlowlyGrowingRequestsSeldomCallTheBacking) {
  const auto allocator = Make("limit=256MiB");
  for (uint64_t i = 0; i < 1000; ++i) TakeAndFree(*allocator, 64 * kMiB + i * 64 * kKiB);
  EXPECT_LT(allocator->GetStats().num_backing_calls, 100);
}

TEST_P(Growing, HoldsLittleMoreThanItNeeds) {
  for (const uint64_t bytes : {kGiB, 600 * kMiB, 100 * kMiB + 4096}) {
    const auto allocator = Make("capacity=80GiB");
    const uint64_t count = 17 * kGiB / bytes;
    for (uint64_t i = 0; i < count; ++i) Must(allocator->Allocate(bytes));
    EXPECT_LE(allocator->GetStats().pool_bytes, count * bytes + kGiB) << bytes;
  }
  const auto allocator = Make("limit=9GiB");
  Must(allocator->Allocate(8 * kGiB + 101 * kMiB));
  EXPECT_EQ(allocator->GetStats().pool_bytes, 8 * kGiB + 102 * kMiB);
}

TEST_P(Growing, LeavesTheHeadroomAndNamesOutsiders) {
  const auto device = std::make_shared<SpiedDevice>("capacity=8GiB");
  {
    const auto allocator = Make("headroom=512MiB,limit=100%", device);
    while (allocator->Allocate(64 * kMiB, {.may_fail = true}).ok()) {
    }
    EXPECT_EQ(device->used(), 8 * kGiB - 512 * kMiB);
    EXPECT_THAT(MessageOf(allocator->Allocate(64 * kMiB)), HasSubstr("beyond the headroom of 512 MiB"));
  }
  EXPECT_EQ(device->used(), 0);
  const uint64_t outsider = Must(device->Acquire(7 * kGiB));
  EXPECT_THAT(MessageOf(Make("limit=6GiB", device)->Allocate(2 * kGiB)),
              testing::AllOf(HasSubstr("(device_refused)"), HasSubstr("7 GiB is held outside this pool")));
  EXPECT_OK(device->Release({outsider, 7 * kGiB}));
}

TEST_P(Growing, UsesAllOfADeviceThatOnlyRefuses) {
  const auto device = std::make_shared<SpiedDevice>("capacity=300MiB");
  device->tells_totals = false;
  const auto allocator = Make("limit=4GiB", device);
  std::vector<void*> blocks(150);
  for (void*& block : blocks) block = Must(allocator->Allocate(kPage));
  EXPECT_THAT(MessageOf(allocator->Allocate(kPage)), HasSubstr("(device_refused)"));
  // Keeping the last block leaves the idle memory in the wrong place, so it has to be given up.
  for (size_t i = 0; i + 1 < blocks.size(); ++i) ASSERT_OK(allocator->Deallocate(blocks[i]));
  Must(allocator->Allocate(kPage, 16 * kMiB));
  EXPECT_OK(allocator->Allocate(280 * kMiB).status());
  EXPECT_OK(allocator->Validate());
}

TEST_P(Growing, SurvivesAnErrorInAnyCallToTheBacking) {
  for (int doomed = 0;; ++doomed) {
    SCOPED_TRACE(doomed);
    const auto device = std::make_shared<SpiedDevice>("capacity=1GiB");
    auto allocator = Make("limit=128MiB", device);
    int calls = 0;
    device->before = [&](auto, auto) { return calls++ == doomed ? absl::DataLossError("ECC") : absl::OkStatus(); };
    int errors = 0;
    const auto take = [&](uint64_t bytes) {
      const absl::StatusOr<void*> block = allocator->Allocate(bytes);
      EXPECT_OK(allocator->Validate());
      EXPECT_EQ(device->used(), allocator->GetStats().pool_bytes);
      if (block.ok()) return *block;
      ++errors;
      EXPECT_EQ(block.status(), absl::DataLossError("ECC"));
      return Must(allocator->Allocate(bytes));
    };
    for (const uint64_t bytes : {40 * kMiB, 60 * kMiB, 90 * kMiB, 120 * kMiB}) {
      void* block = take(bytes);
      if (allocator->growth() == Growth::kPaged) take(kLeastLargeBlock);
      ASSERT_OK(allocator->Deallocate(block));
    }
    EXPECT_EQ(errors, doomed < calls ? 1 : 0);
    device->before = [](auto, auto) { return absl::OkStatus(); };
    allocator.reset();
    EXPECT_EQ(device->used(), 0);
    if (errors == 0) {
      EXPECT_GE(doomed, 7);
      break;
    }
  }
}

TEST_P(Growing, AHitNeverWaitsForTheBacking) {
  const auto device = std::make_shared<SpiedDevice>();
  const auto allocator = Make("limit=1GiB", device);
  void* hole = Must(allocator->Allocate(4096));
  Must(allocator->Allocate(256));
  ASSERT_OK(allocator->Deallocate(hole));
  device->before = [&](auto, auto) {
    // This would never return if the backing were called under the allocation lock.
    std::async(std::launch::async, [&] { TakeAndFree(*allocator, 4096); }).get();
    return absl::OkStatus();
  };
  Must(allocator->Allocate(100 * kMiB));
  EXPECT_EQ(allocator->GetStats().num_frees, 2);
}

TEST(Regions, AnEmptyPoolTriesALargeAlignedRequest) {
  EXPECT_OK(MakeQuiet("backing=simulated,growth=regions,limit=64MiB")->Allocate(63 * kMiB, 4 * kMiB).status());
}

TEST(Alignment, SkipsManyMisfitsButNeverTheOnlyRoom) {
  const auto allocator = MakeQuiet("backing=simulated,growth=fixed,limit=100KiB");
  std::vector<void*> blocks(200);
  for (void*& block : blocks) block = Must(allocator->Allocate(256, 512));
  EXPECT_EQ(AddressOf(blocks[199]) - AddressOf(blocks[0]), 199 * 512);
  // The gaps on either side of one block are filled, so its hole will be the last of 199 equal ones.
  std::vector<void*> gaps(200);
  for (void*& gap : gaps) gap = Must(allocator->Allocate(256));
  for (int i = 0; i < 198; ++i) ASSERT_OK(allocator->Deallocate(gaps[i]));
  ASSERT_OK(allocator->Deallocate(blocks[199]));
  EXPECT_EQ(Must(allocator->Allocate(256, 512)), blocks[199]);
}

TEST(Fixed, IsTakenAtOnceOrNotAtAll) {
  EXPECT_EQ(MakeQuiet("backing=simulated,growth=fixed,limit=1000000")->GetStats().pool_bytes, 999936);
  EXPECT_THAT(MessageOf(BfcAllocator::Create("backing=simulated,growth=fixed,limit=2GiB,capacity=1GiB")),
              HasSubstr("cannot take the fixed pool of 2 GiB"));
}

TEST(Paged, SmallBlocksDoNotSquatInAHugeHole) {
  const auto allocator = MakeQuiet("backing=simulated,limit=16GiB");
  TakeAndFree(*allocator, 11 * kGiB);
  for (int i = 0; i < 30; ++i) Must(allocator->Allocate(16 * kMiB));
  EXPECT_OK(allocator->Allocate(11 * kGiB).status());
}

TEST(Paged, ATinySurvivorDoesNotSplitThePool) {
  for (const std::string growth : {"paged", "fixed"}) {
    const auto allocator = MakeQuiet("backing=simulated,limit=1GiB,growth=" + growth);
    void* large = Must(allocator->Allocate(512 * kMiB));
    Must(allocator->Allocate(256));
    ASSERT_OK(allocator->Deallocate(large));
    const absl::StatusOr<void*> block = allocator->Allocate(768 * kMiB);
    EXPECT_EQ(block.ok(), growth == "paged");
    EXPECT_EQ(MessageOf(block).find("(fragmented)") != std::string::npos, growth == "fixed");
  }
}

TEST(Paged, NamesTheBlocksThatPinPages) {
  const auto allocator = MakeQuiet("backing=simulated,limit=64MiB");
  const ScopedLabel label("counters");
  for (int i = 0; i < 30; ++i) Must(allocator->Allocate(256, kPage));
  EXPECT_THAT(MessageOf(allocator->Allocate(8 * kMiB)),
              testing::AllOf(HasSubstr("(fragmented)"), HasSubstr("\"counters\" pins 30 pages with 7.5 KiB")));
}

TEST(Paged, SaysWhenPartOfAPageIsTheCause) {
  EXPECT_THAT(MessageOf(MakeQuiet("backing=simulated,limit=1001MiB")->Allocate(1001 * kMiB)),
              HasSubstr("only its whole pages of 2 MiB, which make 1000 MiB"));
}

TEST(Paged, UsesThePagesThatLiveBlocksHoldAlready) {
  const auto allocator = MakeQuiet("backing=simulated,limit=6MiB");
  void* front = Must(allocator->Allocate(3 * kMiB));
  Must(allocator->Allocate(kMiB));
  ASSERT_OK(allocator->Deallocate(front));
  Must(allocator->Allocate(4 * kMiB));
  // The front of the hole would be a fourth page. Its far end shares the second with a live block.
  EXPECT_EQ(AddressOf(Must(allocator->Allocate(kMiB))), AddressOf(front) + 2 * kMiB);
  EXPECT_OK(allocator->Validate());
}

TEST(Paged, FailsOnlyWhenLivePagesLeaveNoRoom) {
  int failures = 0;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    // Half the runs meet the device rather than the limit, and a third have little address space.
    const auto device = std::make_shared<SpiedDevice>(seed % 2 == 0 ? "capacity=1GiB" : "capacity=128MiB");
    device->before = [seed](std::string_view call, uint64_t bytes) {
      return seed % 3 == 0 && call == "reserve" && bytes > 64 * kMiB ? absl::ResourceExhaustedError("")
                                                                     : absl::OkStatus();
    };
    const auto allocator =
        MakeQuiet(seed % 2 == 0 ? "growth=paged,limit=128MiB" : "growth=paged,limit=1GiB", {.backing = device});
    std::mt19937_64 random(seed);
    std::map<uint64_t, uint64_t> live;
    for (int step = 0; step < 1000; ++step) {
      if (!live.empty() && random() % 100 < 45) {
        const auto victim = std::next(live.begin(), random() % live.size());
        ASSERT_OK(allocator->Deallocate(PointerTo(victim->first)));
        live.erase(victim);
        continue;
      }
      const uint64_t bytes = 1 + random() % (uint64_t{1} << (12 + random() % 15));
      if (const absl::StatusOr<void*> block = allocator->Allocate(bytes, {.may_fail = true}); block.ok()) {
        live[AddressOf(*block)] = bytes;
      } else {
        std::set<uint64_t> pages;
        for (const auto& [address, size] : live) {
          for (uint64_t page = address / kPage; page <= (address + size - 1) / kPage; ++page) pages.insert(page);
        }
        ASSERT_GT(pages.size() * kPage + AlignUp(bytes, kPage), 128 * kMiB) << "seed " << seed << ", step " << step;
        ++failures;
      }
      ASSERT_OK(allocator->Validate());
      ASSERT_EQ(device->used(), allocator->GetStats().pool_bytes);
    }
  }
  EXPECT_GT(failures, 100);
}

TEST(Paged, FallsBackWhenAddressSpaceIsRefused) {
  const auto device = std::make_shared<SpiedDevice>("capacity=80GiB");
  device->before = [](std::string_view call, uint64_t bytes) {
    return call == "reserve" && bytes > 4 * kGiB ? absl::ResourceExhaustedError("") : absl::OkStatus();
  };
  const auto automatic = MakeQuiet("", {.backing = device});
  EXPECT_EQ(automatic->growth(), Growth::kRegions);
  EXPECT_OK(automatic->Allocate(64 * kMiB).status());
  const auto paged = MakeQuiet("growth=paged", {.backing = device});
  for (int i = 0; i < 20; ++i) EXPECT_OK(paged->Allocate(700 * kMiB).status());
}

TEST(Paged, IsTheDefaultUnlessPagesWouldWasteASmallLimit) {
  EXPECT_EQ(MakeQuiet("backing=simulated")->growth(), Growth::kPaged);
  EXPECT_EQ(MakeQuiet("backing=host,limit=1MiB")->growth(), Growth::kPaged);
  EXPECT_OK(MakeQuiet("backing=simulated,limit=3MiB")->Allocate(3 * kMiB).status());
  EXPECT_OK(MakeQuiet("backing=host,limit=1KiB")->Allocate(kKiB).status());
}

TEST(Bookkeeping, FollowsTheChunksAndNotThePool) {
  const auto allocator = MakeQuiet("backing=simulated,limit=80GiB");
  TakeAndFree(*allocator, 80 * kGiB);
  EXPECT_LT(allocator->GetStats().bookkeeping_bytes, 100 * kKiB);
  for (int i = 0; i < 20'000; ++i) Must(allocator->Allocate(256));
  EXPECT_LT(allocator->GetStats().bookkeeping_bytes, 20'000 * 96);
}

}  // namespace
}  // namespace bfc
