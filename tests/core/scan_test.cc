// Long walks over a heap yield often, so that other threads never wait for long, and survive what those do.
#include "allocator/core/scan.h"

#include <atomic>
#include <thread>
#include <vector>

#include "allocator/base/spin_lock.h"
#include "allocator/core/placement.h"
#include "tests/support/test_util.h"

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
    for (uint64_t i = 0; i < kHoles; ++i) heap_.Free(heap_.FindLive(kBase + i * 1024 + 512), kCommonList, 0);
  }

  const Bins& bins() const { return heap_.bins(kCommonList, kLargeZone); }

  Heap heap_{/*classic=*/false};
  uint64_t pauses_ = 0;
};

TEST_F(Scan, AFailingAlignedSearchPauses) {
  const BlockSpec spec = {.size = 512, .alignment = 1024};
  EXPECT_FALSE(BestHole(heap_, kCommonList, kLargeZone, spec));
  EXPECT_FALSE(AnyHole(heap_, kCommonList, kLargeZone, spec, [this] { ++pauses_; }));
  EXPECT_GE(pauses_, kHoles / 200);
}

TEST_F(Scan, TheSearchForAnInteriorPointerPauses) {
  const uint64_t last = kBase + (kHoles - 1) * 1024;
  EXPECT_EQ(FindBlockAround(heap_, last + 300, [this] { ++pauses_; }).value().address, last);
  EXPECT_GE(pauses_, kHoles / 200);
  EXPECT_FALSE(FindBlockAround(heap_, last + 600, [] {}));
}

TEST_F(Scan, GoesOnWhenItsNextHoleIsTakenDuringAPause) {
  for (const bool upwards : {true, false}) {
    std::vector<uint64_t> seen;
    const auto visit = [&](ChunkRef ref) {
      seen.push_back(heap_.chunks()[ref].address);
      return true;
    };
    uint64_t holes = 0;
    for (ChunkRef ref = bins().First(heap_.chunks()); ref != kNoChunk; ref = bins().Next(heap_.chunks(), ref)) ++holes;
    pauses_ = 0;
    const auto take_next = [&] {
      const ChunkRef last = bins().LowerBound(heap_.chunks(), 512, seen.back());
      const ChunkRef next = upwards ? bins().Next(heap_.chunks(), last) : bins().Previous(heap_.chunks(), last);
      heap_.Take({next, heap_.chunks()[next].address, 512});
      ++pauses_;
    };
    upwards ? ScanUpFrom(heap_, bins(), 512, take_next, visit) : ScanDown(heap_, bins(), take_next, visit);
    EXPECT_GT(pauses_, 0);
    EXPECT_EQ(seen.size(), holes - pauses_);
    EXPECT_TRUE(upwards ? std::is_sorted(seen.begin(), seen.end()) : std::is_sorted(seen.rbegin(), seen.rend()));
  }
}

TEST(LetWaitersIn, GivesAnotherThreadTheLock) {
  SpinLock lock;
  bool has_had_it = false;
  lock.Acquire();
  const std::jthread other([&] {
    SpinLockHolder hold(lock);
    has_had_it = true;
  });
  while (!has_had_it) lock.LetWaitersIn();
  EXPECT_FALSE(lock.TryAcquire()) << "the caller has it again";
  lock.Release();
}

}  // namespace
}  // namespace bfc
