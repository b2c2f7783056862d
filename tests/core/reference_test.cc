// Seeded random calls, compared with a model that keeps one entry for each unit and finds holes by looking at them all.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "allocator/core/placement.h"
#include "gtest/gtest.h"
#include "tests/core/test_heap.h"

namespace bfc {
namespace {

constexpr uint64_t kUnits = 300;
constexpr int kSteps = 2000;

class Reference : public testing::TestWithParam<int> {
 protected:
  struct Unit {
    bool is_live = false;
    FreeListId list = kCommonList;
    uint64_t freed_at = 0;  // 0 unless it is pending.
  };
  struct Range {
    uint64_t first;
    uint64_t end;
  };

  uint64_t Below(uint64_t limit) { return random_() % limit; }
  BlockSpec AnySpec() { return Spec(1 + Below(Below(4) == 0 ? 20 : 4), Below(4) == 0 ? 1 << Below(4) : 1); }

  // The longest ranges of free units that are all in `list` or, with none given, in any list.
  std::vector<Range> Holes(std::optional<FreeListId> list) const {
    std::vector<Range> holes;
    for (uint64_t unit = 0; unit < kUnits; ++unit) {
      if (units_[unit].is_live || (list && units_[unit].list != *list)) continue;
      if (holes.empty() || holes.back().end != unit) holes.push_back({unit, unit});
      ++holes.back().end;
    }
    return holes;
  }

  static std::optional<uint64_t> BestFit(const std::vector<Range>& holes, BlockSpec spec) {
    const uint64_t alignment = spec.alignment / kUnit;
    std::optional<uint64_t> best;
    uint64_t best_size = UINT64_MAX;
    for (const Range hole : holes) {
      const uint64_t first = (hole.first + alignment - 1) / alignment * alignment;
      if (first + spec.size / kUnit > hole.end || hole.end - hole.first >= best_size) continue;
      best = first;
      best_size = hole.end - hole.first;
    }
    return best;
  }

  static std::optional<uint64_t> FirstUnit(Place place) {
    return place ? std::optional(UnitOf(place.address)) : std::nullopt;
  }

  void Set(Range range, Unit unit) { std::fill(units_.begin() + range.first, units_.begin() + range.end, unit); }

  void AddBlock(Place place) {
    blocks_.push_back({UnitOf(place.address), UnitOf(place.address + place.size)});
    Set(blocks_.back(), {.is_live = true});
  }

  // Returns the first unit of a random block, which the model now has in `list`.
  uint64_t RemoveBlock(FreeListId list) {
    std::swap(blocks_[Below(blocks_.size())], blocks_.back());
    const Range block = blocks_.back();
    blocks_.pop_back();
    ++now_;
    Set(block, {.list = list, .freed_at = list == kCommonList ? 0 : now_});
    return block.first;
  }

  // The heap may take a free to be later than it was, which only delays its reuse. It must never take it to be earlier.
  void Compare() const {
    ASSERT_EQ(heap_.Corruption(), "");
    const Chunks chunks = heap_.chunks();
    const auto compare = [&](MergedFrees::Part part, bool is_live, FreeListId list) {
      return std::all_of(
          units_.begin() + UnitOf(part.address), units_.begin() + UnitOf(part.address + part.size),
          [&](Unit unit) { return unit.is_live == is_live && unit.list == list && unit.freed_at <= part.timestamp; });
    };
    const ChunkRef sentinel = heap_.regions()[0];
    for (ChunkRef ref = chunks[sentinel].next; ref != sentinel; ref = chunks[ref].next) {
      const Chunk& chunk = chunks[ref];
      bool agrees = true;
      if (chunk.is_common_hole()) {
        heap_.merged().ForEachPart(chunks, chunk, [&](MergedFrees::Part part) {
          return agrees = compare(part, false, part.timestamp == 0 ? kCommonList : heap_.merged().main_list());
        });
      } else {
        agrees =
            compare({chunk.address, chunk.size, chunk.action}, chunk.is_live(), chunk.is_live() ? 0 : chunk.list());
      }
      ASSERT_TRUE(agrees) << "at unit " << UnitOf(chunk.address) << " of " << heap_.Layout();
    }
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  TestHeap heap_{kUnits};
  std::vector<Unit> units_ = std::vector<Unit>(kUnits);
  std::vector<Range> blocks_;
  uint64_t now_ = 1;
};

INSTANTIATE_TEST_SUITE_P(Seeds, Reference, testing::Values(1, 2, 3));

TEST_P(Reference, EachListIsExactBestFit) {
  for (int step = 0; step < kSteps && !HasFailure(); ++step) {
    const FreeListId list = Below(2) == 0 ? kCommonList : 1 + Below(2);
    const uint64_t choice = Below(20);
    if (choice < 11 || blocks_.empty()) {
      const BlockSpec spec = AnySpec();
      const Place place = BestHole(heap_, list, kLargeZone, spec);
      ASSERT_EQ(FirstUnit(place), BestFit(Holes(list), spec)) << "at step " << step;
      if (!place) continue;
      heap_.Reserve();
      if (choice == 0) {
        heap_.GiveBack(heap_.Claim(place));
      } else {
        heap_.TakePlace(place);
        AddBlock(place);
      }
    } else if (choice < 18 || list == kCommonList) {
      const Heap::Lookup block = heap_.LookUp(Address(RemoveBlock(list)));
      list == kCommonList&& Below(2) == 0 ? heap_.FreeToCommon(block) : heap_.Free(block, list, now_);
      // A pending hole has one timestamp, that of its latest free.
      for (const Range hole : Holes(list)) {
        Set(hole, *std::ranges::max_element(&units_[hole.first], units_.data() + hole.end, {}, &Unit::freed_at));
      }
    } else {
      const uint64_t finished = now_ - std::min(now_, Below(20));
      heap_.ForEachFreedBy(list, finished, /*thorough=*/true, [&](Place hole) { heap_.Retire(heap_.Claim(hole)); });
      for (const Range hole : Holes(list)) {
        if (units_[hole.first].freed_at <= finished) Set(hole, {});
      }
    }
    Compare();
  }
}

TEST_P(Reference, TheMainStreamSeesOneHeapAndOthersNeverGetItsPendingBytes) {
  heap_.StartMerging(now_);
  int by_hot_path = 0;
  int by_others = 0;
  for (int step = 0; step < kSteps && !HasFailure(); ++step) {
    const uint64_t choice = Below(100);
    const BlockSpec spec = AnySpec();
    heap_.Reserve();
    if (choice < 40 || blocks_.empty()) {
      const Place place = BestHole(heap_, kCommonList, kLargeZone, spec);
      if (heap_.lists()[1].bytes == 0) {
        ASSERT_EQ(FirstUnit(place), BestFit(Holes(std::nullopt), spec)) << "at step " << step;
      }
      if (!place) continue;
      if (spec.alignment == kUnit &&
          heap_.merged().IsPendingUpTo(heap_.chunks()[place.first], place.address + place.size)) {
        heap_.TakeFront(heap_.BestCommonFit(spec.size, /*is_exact=*/true), /*on_main_stream=*/true, TestHeap::Own);
        ++by_hot_path;
      } else {
        heap_.TakePlace(place);
      }
      AddBlock(place);
    } else if (choice < 45) {
      const Place place = BestUnmixedHole(heap_, kLargeZone, spec);
      if (!place) continue;
      for (uint64_t unit = UnitOf(place.address); unit < UnitOf(place.address + place.size); ++unit) {
        ASSERT_EQ(units_[unit].freed_at, 0) << "at step " << step;
      }
      heap_.TakePlace(place);
      AddBlock(place);
      ++by_others;
    } else if (choice < 76) {
      const Heap::Lookup block = heap_.LookUp(Address(RemoveBlock(1)));
      heap_.is_merging() && Below(4) != 0 ? heap_.FreeAndMerge(block, now_) : heap_.Free(block, 1, now_);
    } else if (choice < 86) {
      heap_.FreeAt(RemoveBlock(kCommonList));
    } else if (choice < 89) {
      heap_.SetMerging(false);
      ASSERT_TRUE(heap_.SeparateSome(4));
    } else if (choice < 99) {
      heap_.SetMerging(true);
      heap_.MergeSome(8);
    } else {
      ASSERT_TRUE(heap_.MergeSome(kUnits));
      heap_.SetMainList(1, now_);
      for (const Range hole : Holes(1)) Set(hole, {});
    }
    Compare();
  }
  EXPECT_GT(by_hot_path, 25);
  EXPECT_GT(by_others, 25);
}

}  // namespace
}  // namespace bfc
