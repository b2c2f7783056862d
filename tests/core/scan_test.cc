// Long walks over a heap yield often, so that other threads never wait for long, and survive what those do.
#include "allocator/core/scan.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "allocator/base/align.h"
#include "allocator/core/placement.h"
#include "gtest/gtest.h"

namespace bfc {
namespace {

// Holes of 512 bytes, none of them aligned to 1,024, each after a live block.
class Scan : public testing::Test {
 protected:
  static constexpr uint64_t kBase = kGiB;
  static constexpr uint64_t kHoles = 5000;

  void SetUp() override {
    ASSERT_TRUE(heap_.ReserveRecords());
    heap_.AddRegion(kBase, kHoles * 1024);
    for (uint64_t i = 0; i < 2 * kHoles; ++i) {
      ASSERT_TRUE(heap_.ReserveRecords());
      heap_.Take(BestHole(heap_, kCommonList, kLargeZone, {512}));
    }
    for (uint64_t i = 0; i < kHoles; ++i) heap_.Free(heap_.LookUp(kBase + i * 1024 + 512), kCommonList, 0);
  }

  const Bins& bins() const { return heap_.bins(kCommonList, kLargeZone); }

  Heap heap_{/*classic=*/false};
  uint64_t yields_ = 0;
};

TEST_F(Scan, AFailingAlignedSearchYields) {
  const BlockSpec spec = {.size = 512, .alignment = 1024};
  EXPECT_FALSE(BestHole(heap_, kCommonList, kLargeZone, spec));
  EXPECT_FALSE(BestHoleExhaustive(heap_, kCommonList, kLargeZone, spec, [this] { ++yields_; }));
  EXPECT_GE(yields_, kHoles / 200);
}

TEST_F(Scan, TheSearchForAnInteriorPointerYields) {
  const uint64_t last = kBase + (kHoles - 1) * 1024;
  EXPECT_EQ(FindBlockAround(heap_, last + 300, [this] { ++yields_; }).value().address, last);
  EXPECT_GE(yields_, kHoles / 200);
  EXPECT_FALSE(FindBlockAround(heap_, last + 600, [] {}));
}

TEST_F(Scan, GoesOnWhenItsNextHoleIsTakenDuringAYield) {
  for (const bool upwards : {true, false}) {
    std::vector<uint64_t> seen;
    const auto visit = [&](ChunkRef ref) {
      seen.push_back(heap_.chunks()[ref].address);
      return true;
    };
    uint64_t holes = 0;
    for (ChunkRef ref = bins().First(heap_.chunks()); ref != kNoChunk; ref = bins().Next(heap_.chunks(), ref)) ++holes;
    yields_ = 0;
    const auto take_next = [&] {
      const ChunkRef last = bins().LowerBound(heap_.chunks(), 512, seen.back());
      const ChunkRef next = upwards ? bins().Next(heap_.chunks(), last) : bins().Previous(heap_.chunks(), last);
      heap_.Take({next, heap_.chunks()[next].address, 512});
      ++yields_;
    };
    upwards ? ScanUpFrom(heap_, bins(), 512, take_next, visit) : ScanDown(heap_, bins(), take_next, visit);
    EXPECT_GT(yields_, 0);
    EXPECT_EQ(seen.size(), holes - yields_);
    EXPECT_TRUE(upwards ? std::is_sorted(seen.begin(), seen.end()) : std::is_sorted(seen.rbegin(), seen.rend()));
  }
}

}  // namespace
}  // namespace bfc
