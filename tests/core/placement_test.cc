// Where each search puts a block. Places read "FIRST+COUNT" in units; TestHeap::Layout explains the layouts.
#include "allocator/core/placement.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/core/test_heap.h"

namespace bfc {
namespace {

std::string Best(const Heap& heap, BlockSpec spec, FreeListId list = kCommonList) {
  return Describe(BestHole(heap, list, kLargeZone, spec));
}

// BestRun for a request that may use `lists`.
std::string InRun(const Heap& heap, BlockSpec spec, const std::vector<FreeListId>& lists, bool thorough = false) {
  const auto includes = [&](FreeListId list) { return std::ranges::count(lists, list) != 0; };
  const Place common = BestHole(heap, kCommonList, kLargeZone, spec);
  return Describe(BestRun(heap, {includes, lists}, kLargeZone, spec, common, thorough));
}

// PlaceInGap for a request that may use list 1.
Place Gap(const Heap& heap, BlockSpec spec) {
  const auto includes = [](FreeListId list) { return list == 1; };
  return PlaceInGap(heap, {includes, {1}}, spec);
}

constexpr BlockSpec Upper(uint64_t units, uint64_t alignment_units = 1) { return Spec(units, alignment_units, true); }

TEST(BestHoleTest, IsTheSmallestOfItsListAndThenTheLowest) {
  TestHeap heap(17);
  heap.AllocateEach({5, 1, 3, 1, 3, 1, 2, 1});
  for (const uint64_t unit : {10, 0, 6}) heap.FreeAt(unit);
  heap.FreeAt(14, 1, 5);
  EXPECT_EQ(Best(heap, Spec(2)), "6+2");
  EXPECT_EQ(Best(heap, Spec(4)), "0+4");
  EXPECT_EQ(Best(heap, Spec(6)), "none");
  EXPECT_EQ(Best(heap, Spec(2), 1), "14+2");
  EXPECT_EQ(Best(heap, Spec(2), 2), "none");
  EXPECT_EQ(heap.Layout(), "5 #1 3 #1 3 #1 2@5/L1 #1");
}

TEST(BestHoleTest, PassesOverAHoleThatFitsOnlyUnaligned) {
  TestHeap heap(12);
  heap.AllocateEach({1, 4, 1, 6});
  heap.FreeAt(1);
  heap.FreeAt(6);
  EXPECT_EQ(Best(heap, Spec(1, 4)), "4+1");
  EXPECT_EQ(Best(heap, Spec(4, 4)), "8+4");
  EXPECT_EQ(Best(heap, Spec(5, 4)), "none");
}

TEST(BestHoleTest, AppliesTheClassicRuleToWhatIsLeftAfterAligning) {
  TestHeap heap(11, TestHeap::kClassic);
  heap.Allocate(1);
  EXPECT_EQ(Best(heap, Spec(4)), "1+4");
  EXPECT_EQ(Best(heap, Spec(4, 4)), "4+7");
}

TEST(BestHoleTest, SkipsAheadAfterManyMisalignedHolesWhereAnyHoleDoesNot) {
  for (const uint64_t misaligned : {kMostMisalignedHoles - 1, kMostMisalignedHoles}) {
    // Holes of one unit at odd units, then one at an even unit, and then a large one.
    const uint64_t aligned = 2 * misaligned + 2;
    TestHeap heap(aligned + 10);
    for (uint64_t i = 0; i < aligned + 2; ++i) heap.Allocate(1);
    for (uint64_t i = 0; i < misaligned; ++i) heap.FreeAt(2 * i + 1);
    heap.FreeAt(aligned);
    EXPECT_EQ(UnitOf(BestHole(heap, kCommonList, kLargeZone, Spec(1, 2)).address),
              misaligned < kMostMisalignedHoles ? aligned : aligned + 2);
    EXPECT_EQ(UnitOf(BestHoleExhaustive(heap, kCommonList, kLargeZone, Spec(1, 2), [] {}).address), aligned);
  }
}

TEST(BestUnmixedHoleTest, SeparatesOnlyTheHolesInItsWay) {
  TestHeap heap(20);
  heap.AllocateEach({2, 1, 1, 3, 1, 5});
  heap.StartMerging();
  heap.FreeAt(4);
  heap.FreeAt(0, 1, 2);
  heap.FreeAt(3, 1, 3);
  heap.FreeAt(8, 1, 4);
  heap.SetMerging(false);
  EXPECT_EQ(Describe(BestUnmixedHole(heap, kLargeZone, Spec(2))), "4+2");
  EXPECT_EQ(heap.Layout(), "2@2/L1 #1 1@3/L1 3 #1 [5@4 7]");
  EXPECT_EQ(Describe(BestUnmixedHole(heap, kLargeZone, Spec(8))), "none");
}

TEST(BestUnmixedHoleTest, SettlesForTheLargestHoleAfterManySeparations) {
  TestHeap heap(100);
  for (int i = 0; i < 80; ++i) heap.Allocate(1);
  heap.StartMerging();
  for (uint64_t i = 0; i < 40; ++i) heap.FreeAt(2 * i, 1, i + 2);
  heap.SetMerging(false);
  EXPECT_EQ(Describe(BestUnmixedHole(heap, kLargeZone, Spec(1))), "80+1");
  EXPECT_EQ(heap.lists()[1].bytes, 16 * kUnit);
}

TEST(BestRunTest, JoinsCommonHolesWithThoseOfUsableLists) {
  TestHeap heap(21);
  heap.AllocateEach({2, 3, 1, 4, 1, 10});
  heap.FreeAt(0);
  heap.FreeAt(2, 1, 5);
  heap.FreeAt(5);
  heap.FreeAt(6, 2, 6);
  heap.FreeAt(11);
  ASSERT_EQ(heap.Layout(), "2 3@5/L1 1 4@6/L2 #1 10");
  EXPECT_EQ(InRun(heap, Spec(5), {}), "11+5");
  EXPECT_EQ(InRun(heap, Spec(5), {1}), "0+5");
  EXPECT_EQ(InRun(heap, Spec(5), {2}), "5+5");
  EXPECT_EQ(InRun(heap, Spec(7), {1}), "11+7");
  EXPECT_EQ(InRun(heap, Spec(7), {1, 2}), "0+7") << "of two equal runs, the lower wins";
  EXPECT_EQ(InRun(heap, Spec(11), {1, 2}), "none");
}

TEST(BestRunTest, AMixedHoleCountsAsTheMainLists) {
  TestHeap heap(4);
  heap.AllocateEach({2, 2});
  heap.StartMerging();
  heap.FreeAt(0, 1, 2);
  heap.FreeAt(2, 2, 3);
  EXPECT_EQ(InRun(heap, Spec(3), {2}), "none");
  EXPECT_EQ(InRun(heap, Spec(3), {1, 2}), "0+3");
}

TEST(BestRunTest, OnlyAThoroughSearchLooksPastHundredsOfHoles) {
  TestHeap heap(905);
  heap.AllocateEach({3, 1, 1});
  for (int i = 0; i < 300; ++i) heap.AllocateEach({2, 1});
  heap.FreeAt(0);
  heap.FreeAt(3, 1, 1);
  for (uint64_t i = 0; i < 300; ++i) heap.FreeAt(5 + 3 * i, 1, 1);
  EXPECT_EQ(InRun(heap, Spec(4), {1}, /*thorough=*/false), "none");
  EXPECT_EQ(InRun(heap, Spec(4), {1}, /*thorough=*/true), "0+4");
}

class TwoEnded : public testing::Test {
 protected:
  TwoEnded() {
    for (const uint64_t units : {2, 1, 2, 1}) {
      heap_.TakePlace(Gap(heap_, Spec(units)));
      heap_.TakePlace(Gap(heap_, Upper(units)));
    }
  }

  std::string TheGap() const {
    return std::to_string(UnitOf(heap_.ends()->gap_start)) + " to " + std::to_string(UnitOf(heap_.ends()->gap_end));
  }

  TestHeap heap_{20, TestHeap::kTwoEnded};
};

TEST_F(TwoEnded, TheEndsGrowTowardsEachOther) {
  EXPECT_EQ(heap_.Layout(), "#2 #1 #2 #1 8 #1 #2 #1 #2");
  EXPECT_EQ(TheGap(), "6 to 14");
  EXPECT_EQ(Best(heap_, Spec(1)), "none") << "the gap is neither end's own";
  EXPECT_EQ(Describe(Gap(heap_, Spec(9))), "none");
  EXPECT_EQ(LargestHoleOfEnd(heap_, /*upper=*/true), 8 * kUnit);
}

TEST_F(TwoEnded, EachEndReusesItsOwnOutermostHole) {
  for (const uint64_t unit : {0, 3, 15, 18}) heap_.FreeAt(unit);
  EXPECT_EQ(heap_.Layout(), "2 #1 2 #1 8 #1 2 #1 2");
  EXPECT_EQ(Best(heap_, Spec(1)), "0+1");
  EXPECT_EQ(Best(heap_, Upper(1)), "19+1");
  heap_.FreeAt(17);
  heap_.TakePlace(Gap(heap_, Spec(8)));
  EXPECT_EQ(LargestHoleOfEnd(heap_, /*upper=*/false), 2 * kUnit);
  EXPECT_EQ(LargestHoleOfEnd(heap_, /*upper=*/true), 5 * kUnit);
}

TEST_F(TwoEnded, AHoleThatReachesTheGapJoinsItEvenIfItIsEmpty) {
  heap_.TakePlace(Gap(heap_, Upper(8)));
  EXPECT_EQ(TheGap(), "6 to 6");
  heap_.FreeAt(3);
  heap_.FreeAt(5);
  EXPECT_EQ(TheGap(), "3 to 6");
  heap_.FreeAt(6);
  EXPECT_EQ(TheGap(), "3 to 14");
  EXPECT_EQ(heap_.Layout(), "#2 #1 11 #1 #2 #1 #2");
}

TEST_F(TwoEnded, AnEmptyGapReopensUpwardsToo) {
  heap_.TakePlace(Gap(heap_, Spec(8)));
  heap_.FreeAt(14);
  EXPECT_EQ(TheGap(), "14 to 15");
}

TEST_F(TwoEnded, APlaceThatRunsPastTheGapOnlyEmptiesIt) {
  heap_.FreeAt(14, 1, 5);
  heap_.TakePlace(heap_.PlaceAt(6, 9));
  EXPECT_EQ(TheGap(), "14 to 14");
}

TEST_F(TwoEnded, TheClassicRuleExtendsAnUpperBlockDownwardsIfThatKeepsItAligned) {
  TestHeap heap(20, TestHeap::kClassicTwoEnded);
  for (const uint64_t units : {7, 1}) heap.TakePlace(Gap(heap, Upper(units)));
  heap.FreeAt(13);
  EXPECT_EQ(Best(heap, Upper(4)), "13+7");
  EXPECT_EQ(Best(heap, Upper(4, 4)), "16+4");
  EXPECT_EQ(Describe(Gap(heap, Upper(11))), "1+11") << "the rule does not apply to the gap";
}

TEST_F(TwoEnded, PaddingForAlignmentGoesToTheEndThatCausedIt) {
  heap_.TakePlace(Gap(heap_, Spec(1, 4)));
  heap_.TakePlace(Gap(heap_, Upper(1, 4)));
  EXPECT_EQ(heap_.Layout(), "#2 #1 #2 #1 2 #1 3 #1 1 #1 #2 #1 #2");
  EXPECT_EQ(Best(heap_, Spec(1)), "6+1");
  EXPECT_EQ(Best(heap_, Upper(1)), "13+1");
}

TEST_F(TwoEnded, APlaceInTheGapStartsInTheUsableHolesBesideIt) {
  heap_.FreeAt(5, 1, 5);
  heap_.FreeAt(14, 2, 6);
  EXPECT_EQ(Describe(Gap(heap_, Upper(3))), "11+3");
  EXPECT_EQ(heap_.TakePlace(Gap(heap_, Spec(3))), 5);
  EXPECT_EQ(heap_.Layout(), "#2 #1 #2 #3 6 1@6/L2 #2 #1 #2");
  EXPECT_EQ(TheGap(), "8 to 14");
}

TEST_F(TwoEnded, ARunStopsAtTheGap) {
  heap_.FreeAt(5, 1, 5);
  heap_.FreeAt(3);
  EXPECT_EQ(InRun(heap_, Spec(3), {1}), "3+3");
  EXPECT_EQ(InRun(heap_, Spec(4), {1}), "none");
  EXPECT_EQ(InRun(heap_, Upper(1), {1}), "none");
}

TEST_F(TwoEnded, SeparatingPendingBytesAtBothEdgesKeepsTheGap) {
  heap_.StartMerging();
  heap_.FreeAt(5, 1, 2);
  heap_.FreeAt(14, 1, 3);
  EXPECT_EQ(TheGap(), "5 to 15");
  ASSERT_TRUE(heap_.Separate(heap_.RefAt(5)));
  EXPECT_EQ(heap_.Layout(), "#2 #1 #2 1@3/L1 8 1@3/L1 #2 #1 #2");
  EXPECT_EQ(TheGap(), "6 to 14");
}

}  // namespace
}  // namespace bfc
