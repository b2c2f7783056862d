// Stream order, against a model timeline that knows which work each stream is ordered after.
#include <algorithm>
#include <random>
#include <vector>

#include "tests/support/model_timeline.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

class Streams : public testing::TestWithParam<const char*> {
 protected:
  std::unique_ptr<BfcAllocator> Make(const std::string& limit) {
    return MakeQuiet("backing=simulated,growth=" + std::string(GetParam()) + ",limit=" + limit,
                     {.timeline = timeline_});
  }

  const std::shared_ptr<ModelTimeline> timeline_ = std::make_shared<ModelTimeline>();
  const Stream s1_ = timeline_->Create(0x10);
  const Stream s2_ = timeline_->Create(0x20);
};
INSTANTIATE_TEST_SUITE_P(, Streams, testing::Values("fixed", "regions", "paged"),
                         [](const auto& info) { return info.param; });

TEST_P(Streams, AKeptStreamReusesAtOnceAndRecordsNothing) {
  const auto allocator = Make("1GiB");
  ASSERT_OK(allocator->KeepStream(s1_));
  void* first = Must(allocator->Allocate(kMiB, s1_));
  ASSERT_OK(allocator->Deallocate(first, s1_));
  for (int i = 0; i < 100; ++i) {
    void* block = Must(allocator->Allocate(kMiB, s1_));
    EXPECT_EQ(block, first);
    timeline_->Launch(s1_);
    ASSERT_OK(allocator->Deallocate(block, s1_));
  }
  EXPECT_EQ(timeline_->records, 0);
  EXPECT_NE(Must(allocator->Allocate(kMiB, s2_)), first);
  EXPECT_EQ(allocator->GetStats().pending_bytes, kMiB);
}

TEST_P(Streams, NothingIsStrandedOnADeadStream) {
  const auto allocator = Make("1GiB");
  void* block = Must(allocator->Allocate(768 * kMiB, s1_));
  const Clock work = timeline_->Launch(s1_);
  ASSERT_OK(allocator->Deallocate(block, s1_));
  timeline_->Destroy(s1_);
  allocator->ClearStats();
  const Stream recycled = timeline_->Create(s1_.handle);
  EXPECT_EQ(Must(allocator->Allocate(768 * kMiB, recycled)), block);
  EXPECT_TRUE(Covers(timeline_->VisibleTo(recycled), work));
  EXPECT_EQ(allocator->GetStats().num_backing_calls, 0);
  EXPECT_EQ(timeline_->blocks, 0);
}

TEST_P(Streams, AHostThatRunsAheadNeitherFailsNorBlocks) {
  const auto allocator = Make("8GiB");
  for (int i = 0; i < 100; ++i) {
    void* block = Must(allocator->Allocate(256 * kMiB, s1_));
    ASSERT_OK(allocator->RecordStream(block, s2_));
    timeline_->Launch(s2_);
    ASSERT_OK(allocator->Deallocate(block, s1_));
  }
  EXPECT_EQ(timeline_->blocks, 0);
  EXPECT_EQ(allocator->GetStats().pending_bytes, 8 * kGiB);
  EXPECT_EQ(allocator->GetStats().bytes_in_use, 0);
  EXPECT_OK(allocator->Allocate(8 * kGiB).status());
  EXPECT_GT(timeline_->blocks, 0);
}

TEST_P(Streams, AStreamThatAlwaysLagsHoldsOnlyWhatItLagsBy) {
  for (const bool kept : {false, true}) {
    const auto allocator = Make("1GiB");
    if (kept) {
      ASSERT_OK(allocator->KeepStream(s2_));
    }
    for (int i = 0; i < 200; ++i) {
      void* block = Must(allocator->Allocate(2 * kMiB, s1_));
      timeline_->Synchronize(s2_);
      timeline_->Launch(s2_);
      ASSERT_OK(allocator->Deallocate(block, s2_));
      // A fixed pool never misses until it is full, so it never looks.
      if (allocator->growth() != Growth::kFixed) {
        ASSERT_LE(allocator->GetStats().pool_bytes, 16 * kMiB);
      }
    }
    EXPECT_OK(allocator->Validate());
  }
}

TEST_P(Streams, FreesMadeWhileTheHostWaitsAreAwaitedToo) {
  const auto allocator = Make("64MiB");
  std::vector<void*> blocks = {Must(allocator->Allocate(32 * kMiB)), Must(allocator->Allocate(32 * kMiB))};
  ASSERT_OK(allocator->Deallocate(blocks[0]));
  timeline_->Launch(s1_);
  ASSERT_OK(allocator->Deallocate(blocks[1], s1_));
  timeline_->during_block = [&] {
    void* block = Must(allocator->Allocate(kMiB, s2_));
    timeline_->Launch(s2_);
    ASSERT_OK(allocator->Deallocate(block, s2_));
  };
  // In a pool of regions the idle one has been released by then, and taking from it would be a miss.
  if (allocator->growth() == Growth::kRegions) timeline_->during_block = nullptr;
  EXPECT_OK(allocator->Allocate(64 * kMiB).status());
}

TEST_P(Streams, DestructionWaitsForTheWorkOnLiveBlocks) {
  auto allocator = Make("64MiB");
  Must(allocator->Allocate(kMiB, s1_));
  const Clock work = timeline_->Launch(s1_);
  allocator.reset();
  EXPECT_TRUE(Covers(timeline_->done, work));
}

TEST(HostStreams, NeverHoldMemoryBack) {
  const auto allocator = MakeQuiet("backing=host,limit=1GiB");
  for (uintptr_t i = 0; i < 100; ++i)
    ASSERT_OK(allocator->Deallocate(Must(allocator->Allocate(kMiB)), Stream::FromHandle(i)));
  EXPECT_LE(allocator->GetStats().pool_bytes, 2 * kMiB);
}

TEST_P(Streams, ShortLivedStreamsLeaveNothingBehind) {
  const auto allocator = Make("1GiB");
  for (int i = 0; i < 1000; ++i) {
    const Stream stream = timeline_->Create(0x30);
    ASSERT_OK(allocator->Deallocate(Must(allocator->Allocate(256, stream)), stream));
    timeline_->Destroy(stream);
  }
  EXPECT_LT(timeline_->fences(), 100);
  EXPECT_LT(allocator->GetStats().bookkeeping_bytes, kMiB);
}

// Whoever gets memory must be ordered after all work that ever touched it.
TEST_P(Streams, NoByteIsReusedEarly) {
  struct Block {
    AddressRange range;
    std::optional<Stream> stream;
    std::vector<uintptr_t> others;
  };
  const auto allocator = Make("48MiB");
  std::mt19937_64 random(7);
  std::vector<Stream> streams = {s1_, s2_, timeline_->Create(0x30)};
  ASSERT_OK(allocator->KeepStream(s1_));
  std::vector<std::pair<AddressRange, Clock>> touched;
  std::vector<Block> live;

  for (int step = 0; step < 4000; ++step) {
    SCOPED_TRACE(step);
    Stream& stream = streams[random() % streams.size()];
    const uint64_t choice = random() % 100;
    if (choice < 45 && live.size() < 12) {
      const uint64_t bytes = 1 + random() % (kMiB << random() % 3);
      const AllocateOptions options = {.alignment = size_t{256} << random() % 8 / 7 * 8, .may_fail = true};
      const bool plain = random() % 8 == 0;
      const absl::StatusOr<void*> block =
          plain ? allocator->Allocate(bytes, options) : allocator->Allocate(bytes, stream, options);
      if (!block.ok()) {
        ASSERT_EQ(allocator->GetStats().pending_bytes, 0);
        continue;
      }
      const AddressRange range = {AddressOf(*block), bytes};
      const Clock visible = plain ? timeline_->done : timeline_->VisibleTo(stream);
      for (const auto& [old, work] : touched) {
        ASSERT_TRUE(old.end() <= range.address || range.end() <= old.address || Covers(visible, work));
      }
      live.push_back({range, plain ? std::nullopt : std::optional(stream)});
    } else if (choice < 55 && !live.empty()) {
      // It is the user's job to order the other stream after the allocation.
      Block& block = live[random() % live.size()];
      if (block.stream) timeline_->Synchronize(*block.stream);
      ASSERT_OK(allocator->RecordStream(PointerTo(block.range.address), stream));
      block.others.push_back(stream.handle);
      touched.emplace_back(block.range, timeline_->Launch(stream));
    } else if (choice < 94 && !live.empty()) {
      std::swap(live[random() % live.size()], live.back());
      const Block block = live.back();
      live.pop_back();
      if (block.stream && random() % 6 != 0) {
        touched.emplace_back(block.range, timeline_->Launch(*block.stream));
        ASSERT_OK(allocator->Deallocate(PointerTo(block.range.address), *block.stream));
      } else {
        ASSERT_OK(allocator->Deallocate(PointerTo(block.range.address)));
      }
    } else if (choice < 96) {
      timeline_->Synchronize(stream);
    } else if (choice < 99) {
      bool needs_forgetting = stream.handle == s1_.handle;
      std::erase_if(live, [&](const Block& block) {
        if (!block.stream || block.stream->handle != stream.handle) return false;
        EXPECT_OK(allocator->Deallocate(PointerTo(block.range.address), stream));
        return true;
      });
      for (Block& block : live) needs_forgetting |= std::erase(block.others, stream.handle) != 0;
      if (needs_forgetting) {
        ASSERT_OK(allocator->ForgetStream(stream));
      }
      timeline_->Destroy(stream);
      stream = timeline_->Create(stream.handle);
      if (stream.handle == s1_.handle) {
        ASSERT_OK(allocator->KeepStream(stream));
      }
    } else {
      Must(allocator->Trim());
    }
    std::erase_if(touched, [&](const auto& entry) { return Covers(timeline_->done, entry.second); });
    ASSERT_OK(allocator->Validate());
  }
  for (const Block& block : live) ASSERT_OK(allocator->Deallocate(PointerTo(block.range.address)));
  EXPECT_OK(allocator->Allocate(48 * kMiB).status());
}

}  // namespace
}  // namespace bfc
