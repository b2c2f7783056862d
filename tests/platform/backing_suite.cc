#include "tests/platform/backing_suite.h"

#include <atomic>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "tests/support/reference_heap.h"
#include "tests/support/test_util.h"

namespace bfc {

void BackingSuite::SetUp() {
  if (GetParam().set_up) GetParam().set_up();
}

std::unique_ptr<BfcAllocator> BackingSuite::Make(const std::string& options, Hooks hooks) {
  if (GetParam().own_backing) hooks.backing = GetParam().own_backing();
  return MakeQuiet(GetParam().options + "," + options, std::move(hooks));
}

namespace {

using testing::HasSubstr;

// Spread over the bins, with many repeats so that holes tie.
uint64_t RandomSize(std::mt19937_64& random) {
  const uint64_t scale = uint64_t{256} << random() % 14;
  return random() % 2 == 0 ? scale * (1 + random() % 3) : 1 + random() % (2 * scale);
}

TEST_P(BackingSuite, PlacesEveryBlockWhereTheReferenceDoes) {
  for (const bool classic : {false, true}) {
    ReferenceHeap reference(classic);
    std::vector<std::pair<AddressRange, bool>> changes;
    Hooks hooks;
    hooks.on_region_gained = [&](AddressRange range) { changes.emplace_back(range, true); };
    hooks.on_region_released = [&](AddressRange range) { changes.emplace_back(range, false); };
    const auto allocator = Make(classic ? "limit=128MiB,split=classic" : "limit=128MiB", hooks);

    // A paged pool places blocks as if all of each zone's address space were one region.
    const bool paged = allocator->growth() == Growth::kPaged;
    if (paged) {
      void* first = Must(allocator->Allocate(kMiB));
      reference.AddRegion({AddressOf(first), 512 * kMiB});
      const proto::MemoryDump map = allocator->RecordMemoryMap();
      reference.AddSmallZone({map.small_zone().address(), map.small_zone().size()}, map.page_bytes() / 8);
      ASSERT_OK(allocator->Deallocate(first));
    }
    const auto follow_changes = [&] {
      for (const auto& [range, gained] : std::exchange(changes, {})) {
        if (paged) continue;
        if (gained) reference.AddRegion(range);
        ASSERT_TRUE(gained || reference.RemoveRegion(range));
      }
    };

    std::mt19937_64 random(classic ? 1 : 2);
    std::vector<void*> live;
    for (int step = 0; step < 800; ++step) {
      SCOPED_TRACE(step);
      if (step % 97 == 0) {
        Must(allocator->Trim());
        follow_changes();
      } else if (live.empty() || (random() % 100 < 60 && allocator->GetStats().bytes_in_use < 48 * kMiB)) {
        const uint64_t bytes = RandomSize(random);
        const uint64_t alignment = uint64_t{1} << random() % (random() % 4 == 0 ? 21 : 9);
        void* block = Must(allocator->Allocate(bytes, alignment));
        follow_changes();
        ASSERT_EQ(reference.Allocate(bytes, alignment),
                  (AddressRange{AddressOf(block), Must(allocator->AllocatedSize(block))}));
        ASSERT_EQ(Must(allocator->RequestedSize(block)), bytes);
        live.push_back(block);
      } else {
        std::swap(live[random() % live.size()], live.back());
        ASSERT_OK(allocator->Deallocate(live.back()));
        reference.Free(AddressOf(live.back()));
        live.pop_back();
      }
      ASSERT_OK(allocator->Validate());
    }
  }
}

TEST_P(BackingSuite, AnEmptyPoolReachesItsLimit) {
  const auto allocator = Make("limit=128MiB");
  for (const uint64_t bytes : {64 * kMiB, 96 * kMiB, 128 * kMiB}) {
    ASSERT_OK(allocator->Deallocate(Must(allocator->Allocate(bytes))));
  }
  EXPECT_EQ(allocator->GetStats().peak_pool_bytes, 128 * kMiB);
  EXPECT_THAT(MessageOf(allocator->Allocate(128 * kMiB + 1)), HasSubstr("(too_large)"));
}

TEST_P(BackingSuite, TrimGivesEverythingBackAndThePoolStillWorks) {
  const auto allocator = Make("limit=64MiB");
  void* block = Must(allocator->Allocate(20 * kMiB));
  const uint64_t held = allocator->GetStats().pool_bytes;
  EXPECT_EQ(Must(allocator->Trim()), 0);
  ASSERT_OK(allocator->Deallocate(block));
  EXPECT_EQ(Must(allocator->Trim()), held);
  EXPECT_EQ(allocator->GetStats().pool_bytes, 0);
  EXPECT_EQ(allocator->RecordMemoryMap().chunk_size(), 0);
  EXPECT_OK(allocator->Allocate(64 * kMiB).status());
}

TEST_P(BackingSuite, MisuseIsNamedAndChangesNothing) {
  const auto allocator = Make("limit=64MiB");
  const ScopedLabel label("weights");
  void* kept = Must(allocator->Allocate(1000));
  void* freed = Must(allocator->Allocate(1000));
  ASSERT_OK(allocator->Deallocate(freed));
  const Stats before = allocator->GetStats();

  int local = 0;
  EXPECT_THAT(MessageOf(allocator->Deallocate(freed)), HasSubstr("double free"));
  EXPECT_THAT(MessageOf(allocator->Deallocate(&local)), HasSubstr("not from this allocator"));
  EXPECT_THAT(MessageOf(allocator->Deallocate(PointerTo(AddressOf(kept) + 256))),
              testing::AllOf(HasSubstr("256 bytes into the block of 1000 bytes"), HasSubstr("\"weights\"")));
  EXPECT_THAT(MessageOf(allocator->RequestedSize(freed)), HasSubstr("already free"));
  EXPECT_THAT(MessageOf(allocator->AllocationId(nullptr)), HasSubstr("not from this allocator"));
  for (const size_t alignment : {size_t{3}, size_t{48}, size_t{257}, size_t{768}, SIZE_MAX}) {
    EXPECT_THAT(MessageOf(allocator->Allocate(8, alignment)), HasSubstr("not a power of two"));
  }
  EXPECT_THAT(MessageOf(allocator->Allocate(8, size_t{1} << 63)), HasSubstr("larger than any address space"));
  for (const size_t bytes : {SIZE_MAX, SIZE_MAX - 254, SIZE_MAX - 256, SIZE_MAX / 2}) {
    EXPECT_THAT(MessageOf(allocator->Allocate(bytes)), HasSubstr("too large for any pool"));
  }
  EXPECT_EQ(Must(allocator->Allocate(0)), nullptr);
  EXPECT_OK(allocator->Deallocate(nullptr));

  const Stats after = allocator->GetStats();
  EXPECT_EQ(std::memcmp(&before, &after, sizeof(Stats)), 0);
  EXPECT_OK(allocator->Validate());
}

TEST_P(BackingSuite, ThreadsNeverShareAByteWhileOthersDumpAndTrim) {
  const auto allocator = Make("limit=256MiB");
  const bool touchable = GetParam().touchable;
  std::atomic<int> working = 3;
  std::vector<std::thread> threads;
  threads.reserve(3);
  for (int id = 1; id <= 3; ++id) {
    threads.emplace_back([&, id] {
      std::mt19937_64 random(id);
      std::vector<std::pair<char*, uint64_t>> slots(8);
      for (int step = 0; step < 1500 + 8; ++step) {
        auto& [block, bytes] = slots[step < 1500 ? random() % 8 : step - 1500];
        if (block != nullptr && touchable) {
          EXPECT_TRUE(block[0] == id && block[bytes - 1] == id);
        }
        EXPECT_OK(allocator->Deallocate(std::exchange(block, nullptr)));
        if (step >= 1500) continue;
        bytes = RandomSize(random) / 8 + 1;
        block = static_cast<char*>(Must(allocator->Allocate(bytes)));
        if (touchable) block[0] = block[bytes - 1] = static_cast<char>(id);
      }
      --working;
    });
  }
  while (working != 0) {
    const proto::MemoryDump dump = allocator->RecordMemoryMap();
    int64_t chunk_bytes = 0;
    uint64_t region_bytes = 0;
    for (const proto::MemChunk& chunk : dump.chunk()) chunk_bytes += chunk.size();
    for (const proto::Region& region : dump.region()) region_bytes += region.size();
    EXPECT_EQ(chunk_bytes, region_bytes);
    Must(allocator->Trim());
  }
  for (std::thread& thread : threads) thread.join();
  const Stats stats = allocator->GetStats();
  EXPECT_EQ(stats.num_allocs, 4500);
  EXPECT_EQ(stats.num_frees, 4500);
  EXPECT_OK(allocator->Validate());
  EXPECT_OK(allocator->Allocate(256 * kMiB).status());
}

}  // namespace
}  // namespace bfc
