// A heap for tests, which counts in units of kUnit from kBase and can describe itself in one line.
#ifndef BFC_TESTS_CORE_TEST_HEAP_H_
#define BFC_TESTS_CORE_TEST_HEAP_H_

#include <cstdint>
#include <initializer_list>
#include <string>

#include "allocator/core/heap.h"
#include "allocator/core/placement.h"
#include "gtest/gtest.h"

namespace bfc {

inline constexpr uint64_t kBase = uint64_t{1} << 40;

constexpr uint64_t Address(uint64_t unit) { return kBase + unit * kUnit; }
constexpr uint64_t UnitOf(uint64_t address) { return (address - kBase) / kUnit; }
constexpr BlockSpec Spec(uint64_t units, uint64_t alignment_units = 1, bool upper = false) {
  return {units * kUnit, alignment_units * kUnit, upper};
}

// "FIRST+COUNT" in units, or "none".
inline std::string Describe(Place place) {
  return place ? std::to_string(UnitOf(place.address)) + "+" + std::to_string(place.size / kUnit) : "none";
}

class TestHeap : public Heap {
 public:
  enum Kind { kExact, kClassic, kTwoEnded, kClassicTwoEnded };

  // One region of `units`, and the pending lists 1 and 2.
  explicit TestHeap(uint64_t units, Kind kind = kExact)
      : Heap(/*classic=*/kind == kClassic || kind == kClassicTwoEnded) {
    if (kind == kTwoEnded || kind == kClassicTwoEnded) MakeTwoEnded();
    OpenList(2);
    Reserve();
    AddRegion(kBase, units * kUnit);
  }

  void Reserve() { ASSERT_TRUE(ReserveRecords()); }

  // The chunk that contains the unit.
  ChunkRef RefAt(uint64_t unit) const {
    for (const ChunkRef sentinel : regions()) {
      for (ChunkRef ref = chunks()[sentinel].next; ref != sentinel; ref = chunks()[ref].next) {
        if (Address(unit) - chunks()[ref].address < chunks()[ref].size) return ref;
      }
    }
    return kNoChunk;
  }
  const Chunk& ChunkAt(uint64_t unit) const { return chunks()[RefAt(unit)]; }
  Place PlaceAt(uint64_t unit, uint64_t units) const { return {RefAt(unit), Address(unit), units * kUnit}; }

  // Returns the block's first unit.
  uint64_t TakePlace(Place place) {
    Reserve();
    return Own(Take(place));
  }
  static uint64_t Own(NewBlock block) {
    block.SetOwner(/*label=*/0, /*step=*/0, /*padding=*/0);
    block.SetIdAndAction(/*allocation_id=*/1, /*action=*/1);
    return UnitOf(block.chunk().address);
  }
  uint64_t Allocate(uint64_t units) {
    return TakePlace(BestHole(*this, kCommonList, ZoneFor(units * kUnit), Spec(units)));
  }
  void AllocateEach(std::initializer_list<uint64_t> sizes) {
    for (const uint64_t units : sizes) Allocate(units);
  }
  Place ClaimAt(uint64_t unit, uint64_t units) {
    Reserve();
    return Claim(PlaceAt(unit, units));
  }
  void FreeAt(uint64_t unit, FreeListId list = kCommonList, uint64_t timestamp = 0) {
    Free(LookUp(Address(unit)), list, timestamp);
  }
  // Makes list 1 the main list, for frees with timestamps above `now`.
  void StartMerging(uint64_t now = 1) {
    SetMainList(1, now);
    SetMerging(true);
  }

  // Empty if the heap is sound.
  std::string Corruption() const {
    Totals totals;
    return std::string(Validate(totals).message());
  }

  // What is wrong with the heap, if anything is. Otherwise its chunks in address order, with "|" between regions:
  //   #3        a block of 3 units
  //   3         a common hole
  //   3@7/L1    a hole of list 1, with the timestamp 7
  //   [2@7 1]   a mixed hole, of which 2 units are pending with the timestamp 7 and 1 is free
  //   (3)       a claimed piece of any of those holes
  std::string Layout() const {
    std::string text = Corruption();
    if (!text.empty()) return text;
    for (const ChunkRef sentinel : regions()) {
      if (!text.empty()) text += " |";
      for (ChunkRef ref = chunks()[sentinel].next; ref != sentinel; ref = chunks()[ref].next) {
        const Chunk& chunk = chunks()[ref];
        if (!text.empty()) text += " ";
        text += chunk.is_claimed() ? "(" + DescribeChunk(chunk) + ")" : DescribeChunk(chunk);
      }
    }
    return text;
  }

 private:
  static std::string DescribeRange(uint64_t bytes, uint64_t timestamp) {
    return std::to_string(bytes / kUnit) + (timestamp == 0 ? "" : "@" + std::to_string(timestamp));
  }

  std::string DescribeChunk(const Chunk& chunk) const {
    if (chunk.is_live()) return "#" + DescribeRange(chunk.size, 0);
    if (chunk.list() != kCommonList)
      return DescribeRange(chunk.size, chunk.action) + "/L" + std::to_string(chunk.list());
    std::string parts;
    merged().ForEachPart(chunks(), chunk, [&](MergedFrees::Part part) {
      parts += (parts.empty() ? "" : " ") + DescribeRange(part.size, part.timestamp);
      return true;
    });
    return merged().IsMixed(chunk) ? "[" + parts + "]" : parts;
  }
};

}  // namespace bfc

#endif  // BFC_TESTS_CORE_TEST_HEAP_H_
