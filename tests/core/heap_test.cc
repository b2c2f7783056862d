// Each operation of the heap on small, written-out cases. TestHeap::Layout explains the notation, and also validates.
#include "allocator/core/heap.h"

#include <cstdint>
#include <string>

#include "gtest/gtest.h"
#include "tests/core/test_heap.h"

namespace bfc {
namespace {

// Allocates by the fast path.
uint64_t TakeFront(TestHeap& heap, uint64_t units, bool on_main_stream = false) {
  uint64_t first = 0;
  heap.Reserve();
  heap.TakeFront(heap.BestCommonFit(units * kUnit, /*is_exact=*/heap.splits_exactly()), on_main_stream,
                 [&](NewBlock block) { first = TestHeap::Own(block); });
  return first;
}

// Returns the number of holes that were retired.
int RetireFreedBy(TestHeap& heap, FreeListId list, uint64_t timestamp, bool thorough = true) {
  int holes = 0;
  heap.ForEachFreedBy(list, timestamp, thorough, [&](Place hole) {
    heap.Retire(heap.Claim(hole));
    ++holes;
  });
  return holes;
}

// ---- Splitting and coalescing ----

TEST(Heap, SplitsAHoleOrTakesItWhole) {
  TestHeap heap(10);
  EXPECT_EQ(heap.Layout(), "10");
  EXPECT_EQ(heap.Allocate(3), 0);
  EXPECT_EQ(TakeFront(heap, 2), 3);
  EXPECT_EQ(heap.Layout(), "#3 #2 5");
  EXPECT_EQ(heap.BestCommonFit(6 * kUnit, /*is_exact=*/true).hole, kNoChunk);
  EXPECT_EQ(TakeFront(heap, 5), 5);
  EXPECT_EQ(heap.Layout(), "#3 #2 #5");
}

TEST(Heap, TakesFromTheMiddleOfAHole) {
  TestHeap heap(10);
  heap.TakePlace(heap.PlaceAt(2, 3));
  EXPECT_EQ(heap.Layout(), "2 #3 5");
}

TEST(Heap, BothFormsOfFreeCoalesceWithEachNeighbour) {
  for (const bool is_hot : {false, true}) {
    TestHeap heap(21);
    heap.AllocateEach({1, 2, 3, 4, 5, 6});
    const auto free_at = [&](uint64_t unit) {
      is_hot ? heap.FreeToCommon(heap.LookUp(Address(unit))) : heap.FreeAt(unit);
      return heap.Layout();
    };
    EXPECT_EQ(free_at(1), "#1 2 #3 #4 #5 #6");
    EXPECT_EQ(free_at(0), "3 #3 #4 #5 #6");
    EXPECT_EQ(free_at(3), "6 #4 #5 #6");
    EXPECT_EQ(free_at(10), "6 #4 5 #6");
    EXPECT_EQ(free_at(6), "15 #6");
  }
}

TEST(Heap, FindsOnlyTheStartOfABlock) {
  TestHeap heap(10);
  heap.AllocateEach({2, 2});
  heap.FreeAt(0);
  EXPECT_EQ(heap.FindLive(Address(2)), heap.RefAt(2));
  EXPECT_EQ(heap.LookUp(Address(2)).chunk().size, 2 * kUnit);
  for (const uint64_t address : {uint64_t{0}, Address(0), Address(2) + 1, Address(3), Address(4)}) {
    EXPECT_EQ(heap.FindLive(address), kNoChunk);
    EXPECT_FALSE(heap.LookUp(address).found());
    EXPECT_FALSE(heap.LookUp(address).chunk().is_live());
  }
}

TEST(Heap, AFreeClearsABlocksFlags) {
  TestHeap heap(1);
  const ChunkRef block = heap.RefAt(heap.Allocate(1));
  heap.SetGuarded(block, true);
  EXPECT_TRUE(heap.ChunkAt(0).is_guarded() && heap.ChunkAt(0).is_untouched_by_streams());
  heap.MarkMultiStream(block);
  heap.SetGuarded(block, false);
  EXPECT_EQ(heap.ChunkAt(0).tag, kLiveTag | kMultiStreamTag);
  heap.FreeAt(0);
  EXPECT_EQ(heap.ChunkAt(heap.Allocate(1)).tag, kLiveTag);
}

TEST(Heap, TheClassicRuleSplitsOffOnlyALargeRemainder) {
  TestHeap heap(11, TestHeap::kClassic);
  heap.Allocate(3);
  TakeFront(heap, 4);
  TakeFront(heap, 3);
  EXPECT_EQ(heap.Layout(), "#3 #4 #4");
  constexpr uint64_t k128MiB = 128 << 20;
  EXPECT_EQ(heap.BlockSize(5 * k128MiB, 4 * k128MiB), 4 * k128MiB);
  EXPECT_EQ(heap.BlockSize(5 * k128MiB - kUnit, 4 * k128MiB), 5 * k128MiB - kUnit);
}

// ---- Regions and zones ----

TEST(Heap, RegionsAreSortedAndNeverMerge) {
  TestHeap heap(4);
  heap.AddRegion(Address(9), 6 * kUnit);
  heap.AddRegion(Address(4), 5 * kUnit);
  heap.FreeAt(heap.Allocate(5));
  EXPECT_EQ(heap.Layout(), "4 | 5 | 6");
  heap.RemoveIdleRegion(heap.regions()[1]);
  EXPECT_EQ(heap.Layout(), "4 | 6");
}

TEST(Heap, ARegionIsIdleOnlyWithNothingLiveOrPending) {
  TestHeap heap(4);
  const ChunkRef region = heap.regions()[0];
  heap.TakePlace(heap.PlaceAt(3, 1));
  EXPECT_FALSE(heap.IsIdle(region));
  heap.StartMerging();
  heap.FreeAt(3, 1, 2);
  EXPECT_FALSE(heap.IsIdle(region));
  heap.TakePlace(heap.PlaceAt(3, 1));
  heap.FreeAt(3);
  EXPECT_EQ(heap.Layout(), "[4]");
  ASSERT_TRUE(heap.IsIdle(region));
  heap.RemoveIdleRegion(region);
  EXPECT_EQ(heap.Layout(), "");
}

TEST(Heap, SmallBlocksGoToTheSmallZoneWhileItExists) {
  TestHeap heap(10);
  heap.AddSmallZone(Address(10), 20 * kUnit, /*below=*/3 * kUnit);
  EXPECT_EQ(heap.ZoneAt(Address(10) - 1), kLargeZone);
  EXPECT_EQ(heap.ZoneAt(Address(30) - 1), kSmallZone);
  EXPECT_EQ(heap.ZoneAt(Address(30)), kLargeZone);
  heap.AllocateEach({2, 3});
  TakeFront(heap, 1);
  heap.FreeAt(10, 1, 5);
  EXPECT_EQ(heap.Layout(), "#3 7 | 2@5/L1 #1 17");
  heap.FreeToCommon(heap.LookUp(Address(12)));
  RetireFreedBy(heap, 1, 5);
  heap.RemoveIdleRegion(heap.regions()[1]);
  heap.Allocate(1);
  EXPECT_EQ(heap.Layout(), "#3 #1 6");
}

// ---- Pending lists ----

TEST(Pending, HolesMergeOnlyWithinTheirListAndTakeTheLaterTimestamp) {
  TestHeap heap(12);
  heap.AllocateEach({1, 2, 3, 4});
  heap.FreeAt(0, 1, 7);
  heap.FreeAt(3, 1, 5);
  heap.FreeAt(6, 2, 8);
  EXPECT_EQ(heap.Layout(), "1@7/L1 #2 3@5/L1 4@8/L2 2");
  heap.FreeAt(1, 1, 6);
  EXPECT_EQ(heap.Layout(), "6@7/L1 4@8/L2 2");
  EXPECT_EQ(heap.pending_bytes(), 10 * kUnit);
}

TEST(Pending, ABlockRemembersTheListThatItCameFrom) {
  TestHeap heap(4);
  heap.FreeAt(heap.Allocate(4), 2, 5);
  heap.TakePlace(heap.PlaceAt(0, 1));
  EXPECT_EQ(heap.Layout(), "#1 3@5/L2");
  EXPECT_EQ(heap.ChunkAt(0).list(), 2);
}

TEST(Pending, ASealedHoleMergesWithNoLaterFreeButMendsAfterAClaim) {
  TestHeap heap(6);
  heap.AllocateEach({3, 1, 2});
  heap.FreeAt(0, 1, 5);
  heap.Seal(1, 5);
  heap.FreeAt(3, 1, 6);
  heap.FreeAt(4, 1, 7);
  EXPECT_EQ(heap.Layout(), "3@5/L1 3@7/L1");
  heap.GiveBack(heap.ClaimAt(1, 3));
  EXPECT_EQ(heap.Layout(), "3@5/L1 3@7/L1");
}

TEST(Pending, OnlyHolesFreedByTheTimestampAreRetired) {
  TestHeap heap(8);
  heap.AllocateEach({1, 1, 2, 3});
  heap.FreeAt(4, 1, 5);
  heap.FreeAt(0, 1, 6);
  heap.FreeAt(2, 2, 2);
  EXPECT_EQ(RetireFreedBy(heap, 1, 4), 0);
  EXPECT_EQ(RetireFreedBy(heap, 1, 5), 1);
  EXPECT_EQ(heap.Layout(), "1@6/L1 #1 2@2/L2 4");
  EXPECT_EQ(RetireFreedBy(heap, 1, 6), 1);
  EXPECT_EQ(heap.Layout(), "1 #1 2@2/L2 4");
}

TEST(Pending, AListWithManyLaterHolesIsSkippedUnlessThorough) {
  TestHeap heap(140);
  for (int i = 0; i < 140; ++i) heap.Allocate(1);
  for (uint64_t i = 0; i < 70; ++i) heap.FreeAt(2 * i, 1, i + 1);
  EXPECT_EQ(RetireFreedBy(heap, 1, 1, /*thorough=*/false), 1);
  EXPECT_EQ(RetireFreedBy(heap, 1, 2, /*thorough=*/true), 1);
  EXPECT_EQ(RetireFreedBy(heap, 1, 3, /*thorough=*/false), 0);
  EXPECT_EQ(RetireFreedBy(heap, 1, 3, /*thorough=*/false), 0);
  EXPECT_EQ(RetireFreedBy(heap, 1, 3, /*thorough=*/false), 1);
}

// ---- Claims ----

class Claims : public testing::Test {
 protected:
  static constexpr char kBefore[] = "3 2@5/L1 4 #1";

  Claims() {
    heap_.TakePlace(heap_.PlaceAt(9, 1));
    heap_.FreeAt(heap_.TakePlace(heap_.PlaceAt(3, 2)), 1, 5);
  }

  TestHeap heap_{10};
};

TEST_F(Claims, AbandonPutsEveryPieceBack) {
  const Place claimed = heap_.ClaimAt(1, 5);
  EXPECT_EQ(heap_.Layout(), "1 (2) (2@5/L1) (1) 3 #1");
  EXPECT_EQ(heap_.pending_bytes(), 2 * kUnit);
  heap_.GiveBack(claimed);
  EXPECT_EQ(heap_.Layout(), kBefore);
}

TEST_F(Claims, CommitMakesOneBlockOfTheListThatItCovers) {
  TestHeap::Own(heap_.Commit(heap_.ClaimAt(1, 5)));
  EXPECT_EQ(heap_.Layout(), "1 #5 3 #1");
  EXPECT_EQ(heap_.ChunkAt(1).list(), 1);
  EXPECT_EQ(heap_.pending_bytes(), 0);
}

TEST_F(Claims, CommitCanNameAnotherList) { EXPECT_EQ(heap_.Commit(heap_.ClaimAt(3, 2), 2).chunk().list(), 2); }

TEST_F(Claims, APlaceMayNameAnEarlierHoleOfItsRun) {
  const Place claimed = heap_.Claim({heap_.RefAt(0), Address(5), kUnit});
  EXPECT_EQ(heap_.Layout(), "3 2@5/L1 (1) 3 #1");
  EXPECT_EQ(claimed.first, heap_.RefAt(5));
}

TEST_F(Claims, NothingMergesWithAPieceUntilItsClaimEnds) {
  const Place pending = heap_.ClaimAt(3, 2);
  const Place freed = heap_.FreeAndClaim(heap_.LookUp(Address(9)));
  EXPECT_EQ(heap_.Layout(), "3 (2@5/L1) 4 (1)");
  heap_.Retire(pending);
  EXPECT_EQ(heap_.Layout(), "9 (1)");
  heap_.GiveBack(freed);
  EXPECT_EQ(heap_.Layout(), "10");
}

// ---- Merged frees ----

// Both forms of a free into the main list must give the same heap.
class Merging : public testing::TestWithParam<bool> {
 protected:
  Merging() {
    heap_.AllocateEach({1, 2, 3, 4, 5});
    heap_.StartMerging();
  }

  std::string FreeOnMain(uint64_t unit, uint64_t timestamp) {
    GetParam() ? heap_.FreeAndMerge(heap_.LookUp(Address(unit)), timestamp) : heap_.FreeAt(unit, 1, timestamp);
    return heap_.Layout();
  }

  TestHeap heap_{20};
};

INSTANTIATE_TEST_SUITE_P(ByTheHotPath, Merging, testing::Bool(), testing::PrintToStringParamName());

TEST_P(Merging, PendingFreesJoinUnderTheLatestTimestamp) {
  EXPECT_EQ(FreeOnMain(1, 2), "#1 [2@2] #3 #4 #5 5");
  EXPECT_EQ(FreeOnMain(0, 3), "[3@3] #3 #4 #5 5");
  EXPECT_EQ(FreeOnMain(3, 4), "[6@4] #4 #5 5");
  EXPECT_EQ(FreeOnMain(10, 5), "[6@4] #4 [5@5 5]");
  EXPECT_EQ(FreeOnMain(6, 6), "[15@6 5]");
  EXPECT_EQ(heap_.pending_bytes(), 15 * kUnit);
  EXPECT_EQ(heap_.merged().latest(), 6);
}

TEST_P(Merging, FreeBytesStayFreeAsSubranges) {
  heap_.FreeAt(1);
  EXPECT_EQ(FreeOnMain(3, 2), "#1 [2 3@2] #4 #5 5");
  EXPECT_EQ(FreeOnMain(10, 3), "#1 [2 3@2] #4 [5@3 5]");
  EXPECT_EQ(FreeOnMain(6, 4), "#1 [2 12@4 5]");
  heap_.FreeAt(0);
  EXPECT_EQ(heap_.Layout(), "[3 12@4 5]");
}

TEST_P(Merging, TheMainStreamTakesItsOwnFreesBack) {
  FreeOnMain(10, 2);
  EXPECT_TRUE(heap_.merged().IsPendingUpTo(heap_.ChunkAt(10), Address(15)));
  EXPECT_FALSE(heap_.merged().IsPendingUpTo(heap_.ChunkAt(10), Address(16)));
  TakeFront(heap_, 2, /*on_main_stream=*/true);
  heap_.AllocateEach({4, 1});
  EXPECT_EQ(heap_.Layout(), "#1 #2 #3 #4 #2 #4 #1 [3]");
  EXPECT_EQ(heap_.ChunkAt(10).list(), 1);
  EXPECT_EQ(heap_.ChunkAt(12).list(), 1);
  EXPECT_EQ(heap_.ChunkAt(16).list(), kCommonList) << "it covers no pending byte";
}

TEST_P(Merging, AClaimSplitsSubrangesAndAbandonMendsThem) {
  heap_.FreeAt(3);
  FreeOnMain(6, 2);
  FreeOnMain(10, 3);
  const Place claimed = heap_.ClaimAt(4, 13);
  EXPECT_EQ(heap_.Layout(), "#1 #2 [1] ([2 9@3 2]) [3]");
  heap_.GiveBack(claimed);
  EXPECT_EQ(heap_.Layout(), "#1 #2 [3 9@3 5]");
}

TEST_P(Merging, SeparateAndRejoinKeepTimestamps) {
  heap_.FreeAt(1);
  heap_.FreeAt(6);
  FreeOnMain(3, 2);
  FreeOnMain(10, 3);
  heap_.SetMerging(false);
  heap_.FreeAt(0, 1, 4);
  EXPECT_EQ(heap_.Layout(), "1@4/L1 [2 3@3 4 5@3 5]");
  ASSERT_TRUE(heap_.Separate(heap_.RefAt(1)));
  EXPECT_EQ(heap_.Layout(), "1@4/L1 2 3@3/L1 4 5@3/L1 5");
  heap_.SetMerging(true);
  EXPECT_FALSE(heap_.MergeSome(1));
  EXPECT_EQ(heap_.Layout(), "1@4/L1 2 3@3/L1 [4 5@3 5]");
  EXPECT_TRUE(heap_.MergeSome(2));
  EXPECT_EQ(heap_.Layout(), "[1@4 2 3@3 4 5@3 5]");
}

TEST_P(Merging, SeparateSomeGoesOnWhereItStopped) {
  heap_.FreeAt(0);
  FreeOnMain(3, 2);
  FreeOnMain(10, 3);
  heap_.SetMerging(false);
  ASSERT_TRUE(heap_.SeparateSome(1) && heap_.SeparateSome(1));
  EXPECT_EQ(heap_.Layout(), "1 #2 3@2/L1 #4 [5@3 5]");
  ASSERT_TRUE(heap_.SeparateSome(1));
  EXPECT_EQ(heap_.Layout(), "1 #2 3@2/L1 #4 5@3/L1 5");
}

TEST_P(Merging, SetMainListRetiresEveryMixedHole) {
  FreeOnMain(1, 2);
  FreeOnMain(10, 3);
  heap_.SetMainList(1, 3);
  EXPECT_EQ(heap_.Layout(), "#1 2 #3 #4 10");
  EXPECT_EQ(FreeOnMain(6, 4), "#1 2 #3 [4@4 10]");
  heap_.SetMainList(kCommonList, 4);
  EXPECT_EQ(heap_.Layout(), "#1 2 #3 14");
  EXPECT_FALSE(heap_.is_merging());
}

TEST(MainList, RejoinedHolesAreRetiredEvenIfNoActionHasComeBetween) {
  TestHeap heap(3);
  heap.FreeAt(heap.Allocate(1), 1, 5);
  heap.StartMerging(5);
  ASSERT_TRUE(heap.MergeSome(1));
  EXPECT_EQ(heap.Layout(), "[1@5 2]");
  heap.SetMainList(2, 5);
  EXPECT_EQ(heap.Layout(), "3");
}

// Both ends of the claim split the hole and a subrange. The blocks bring the table to each state around its first
// growth.
TEST(MainList, ReservedRecordsSufficeForTheCostliestClaim) {
  for (uint64_t blocks = 50; blocks < 70; ++blocks) {
    TestHeap heap(blocks + 9);
    for (uint64_t i = 0; i < blocks; ++i) heap.Allocate(1);
    heap.StartMerging();
    heap.FreeAt(blocks - 1, 1, 2);
    heap.ClaimAt(blocks + 2, 3);
    ASSERT_TRUE(heap.Layout().ends_with("#1 [1@2 2] ([3]) [4]")) << heap.Layout();
  }
}

// ---- Validation ----

TEST(Validate, CountsBlocksAndRegions) {
  TestHeap heap(10);
  heap.AllocateEach({1, 2, 3});
  heap.FreeAt(1, 1, 5);
  Heap::Totals totals = {.live_bytes = 1};
  ASSERT_TRUE(heap.Validate(totals).ok());
  EXPECT_EQ(totals.live_bytes, 4 * kUnit);
  EXPECT_EQ(totals.live_blocks, 2);
  EXPECT_EQ(totals.region_bytes, 10 * kUnit);
}

// No call can damage a heap, so these write to its records as a wild pointer would.
TEST(Validate, NamesEachKindOfDamage) {
  const auto expect = [](const char* complaint, auto damage) {
    TestHeap heap(20);
    heap.AllocateEach({1, 2, 3, 4, 5});
    heap.StartMerging();
    heap.FreeAt(1);
    heap.FreeAt(3, 2, 2);
    heap.FreeAt(10, 1, 3);
    ASSERT_EQ(heap.Layout(), "#1 2 3@2/L2 #4 [5@3 5]");
    damage(heap, MutableChunks(const_cast<char*>(heap.records())));
    EXPECT_NE(heap.Corruption().find(complaint), std::string::npos) << complaint << ": " << heap.Corruption();
  };
  using H = TestHeap&;
  using C = MutableChunks;
  expect("a misplaced region", [](H heap, C chunks) { chunks[heap.regions()[0]].tag = kLiveTag; });
  expect("not tiled", [](H heap, C chunks) { chunks[heap.regions()[0]].size += kUnit; });
  expect("a gap or overlap", [](H heap, C chunks) { chunks[heap.RefAt(0)].size += kUnit; });
  expect("a gap or overlap", [](H heap, C chunks) { chunks[heap.RefAt(6)].prev = kNoChunk; });
  expect("a bad size", [](H heap, C chunks) { chunks[heap.RefAt(0)].size = 1; });
  expect("a bad tag", [](H heap, C chunks) { chunks[heap.RefAt(1)].tag = 3; });
  expect("bad padding", [](H heap, C chunks) { chunks[heap.RefAt(0)].live.padding = kUnit; });
  expect("missing from the live map", [](H heap, C chunks) { chunks[heap.RefAt(1)].tag = kLiveTag; });
  expect("a stale entry", [](H heap, C chunks) { chunks[heap.RefAt(0)].tag = kClaimedTag; });
  expect("holes left unmerged", [](H heap, C chunks) { chunks[heap.RefAt(3)].tag = kCommonList; });
  expect("older than", [](H heap, C chunks) { chunks[heap.RefAt(3)].action = 1; });
  expect("wrong bins", [](H heap, C chunks) { ++chunks[heap.RefAt(1)].hole.bin; });
  expect("subranges", [](H heap, C chunks) { chunks[heap.RefAt(10)].subranges_from += kUnit; });
  expect("subranges", [](H heap, C chunks) { chunks[heap.ChunkAt(10).last_subrange].size += kUnit; });
  expect("total for the main list", [](H heap, C chunks) { chunks[heap.ChunkAt(10).last_subrange].size -= kUnit; });
  expect("total for the list", [](H heap, C /*chunks*/) { const_cast<PendingList&>(heap.lists()[2]).bytes = 0; });
  expect("records lost", [](H heap, C /*chunks*/) { heap.LeakUnusedRecords(); });
}

#ifndef NDEBUG
TEST(HeapDeathTest, MisuseIsAsserted) {
  TestHeap heap(10);
  heap.AllocateEach({1, 2});
  EXPECT_DEATH(heap.FreeAt(2), "IsFoundAndCurrent");
  EXPECT_DEATH(heap.FreeAt(0, 1, /*timestamp=*/0), "timestamp != 0");
  EXPECT_DEATH(heap.ClaimAt(1, 3), "is_hole");
  EXPECT_DEATH(heap.Commit(heap.PlaceAt(3, 1)), "is_claimed");
  EXPECT_DEATH(heap.Retire(heap.ClaimAt(3, 1)), "!= kCommonList");
  EXPECT_DEATH(heap.AddRegion(Address(9), kUnit), "<= address");
  EXPECT_DEATH(heap.RemoveIdleRegion(heap.regions()[0]), "IsIdle");
  EXPECT_DEATH(BestHole(heap, kCommonList, kLargeZone, Spec(1, 3)), "IsValid");
}

TEST(HeapDeathTest, TheHotPathAssertsWhatItsCallerMustCheck) {
  TestHeap heap(10);
  heap.AllocateEach({1, 2});
  EXPECT_DEATH(heap.FreeAndMerge(heap.LookUp(Address(0)), 1), "is_merging_");
  heap.StartMerging(5);
  EXPECT_DEATH(heap.FreeToCommon(heap.LookUp(Address(0))), "main_list");
  EXPECT_DEATH(heap.FreeAt(0, 1, 5), "retired_up_to_");
  heap.FreeAt(1, 1, 6);
  EXPECT_DEATH(TakeFront(heap, 1, /*on_main_stream=*/false), "IsMixed");
  EXPECT_DEATH(TakeFront(heap, 3, /*on_main_stream=*/true), "IsPendingUpTo");
}
#endif

}  // namespace
}  // namespace bfc
