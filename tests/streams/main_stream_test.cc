// One stream sees one heap: its blocks go where they would with no stream, and others still wait for its frees.
#include <array>
#include <atomic>
#include <random>
#include <thread>
#include <vector>

#include "bfc/bfc.h"
#include "tests/support/model_timeline.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

void* AllocateByRequest(BfcAllocator& allocator, uint64_t bytes, Stream stream) {
  const bfc_request request = {
      .struct_size = sizeof(bfc_request), .bytes = bytes, .stream = PointerTo(stream.handle), .on_stream = 1};
  return bfc_allocate_request(allocator.handle(), &request);
}

// The address of each block of a seeded run that often meets the limit, or 0 where the request failed.
// Simulated pools that are made one after another get the same addresses.
std::vector<uint64_t> Addresses(const std::string& options, std::optional<Stream> stream, bool kept = false) {
  const auto allocator = MakeQuiet("backing=simulated,limit=160MiB," + options);
  if (kept) {
    EXPECT_OK(allocator->KeepStream(*stream));
  }
  std::mt19937_64 random(3);
  std::vector<uint64_t> addresses;
  std::vector<void*> live;
  for (int step = 0; step < 6000; ++step) {
    if (step % 1500 == 1499) Must(allocator->Trim());
    if (live.empty() || random() % 100 < (live.size() < 150 ? 60 : 45)) {
      const uint64_t bytes = 1 + random() % (uint64_t{1024} << random() % 15);
      const bool upper = options.find("two_ended") != std::string::npos && random() % 2 == 0;
      const AllocateOptions how = {.alignment = random() % 10 == 0 ? size_t{256} << random() % 10 : 0,
                                   .may_fail = true,
                                   .end = upper ? End::kUpper : End::kLower};
      void* const block =
          (stream ? allocator->Allocate(bytes, *stream, how) : allocator->Allocate(bytes, how)).value_or(nullptr);
      addresses.push_back(AddressOf(block));
      if (block != nullptr) live.push_back(block);
    } else {
      std::swap(live[random() % live.size()], live.back());
      EXPECT_OK(stream ? allocator->Deallocate(live.back(), *stream) : allocator->Deallocate(live.back()));
      live.pop_back();
    }
    if (step % 50 == 0) {
      EXPECT_OK(allocator->Validate());
    }
  }
  return addresses;
}

class OneStream : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, OneStream,
                         testing::Values("growth=paged", "growth=paged,page=16MiB", "growth=paged,capacity=120MiB",
                                         "growth=paged,split=classic", "growth=regions", "growth=fixed",
                                         "growth=fixed,split=classic", "two_ended=true"));

TEST_P(OneStream, PlacesEveryBlockAsIfThereWereNone) {
  const std::vector<uint64_t> plain = Addresses(GetParam(), std::nullopt);
  ASSERT_THAT(plain, testing::Contains(0)) << "the run has to meet the limit";
  EXPECT_EQ(Addresses(GetParam(), Stream()), plain);
  EXPECT_EQ(Addresses(GetParam(), Stream::FromHandle(7)), plain);
  EXPECT_EQ(Addresses(GetParam(), Stream::FromHandle(7), /*kept=*/true), plain);
  EXPECT_EQ(Addresses(GetParam() + std::string(",stacks=1"), Stream()), plain);
}

TEST(Watching, NeverChangesTheOutcome) {
  for (const bool others_on_stream : {false, true}) {
    for (const std::string way : {"inline", "stacks", "request"}) {
      SCOPED_TRACE(way);
      const auto allocator =
          MakeQuiet(std::string("backing=simulated,growth=fixed,limit=11MiB,stacks=") + (way == "stacks" ? "1" : "0"));
      const Stream stream = Stream::FromHandle(5);
      const auto take = [&](uint64_t bytes) {
        return way == "request" ? AllocateByRequest(*allocator, bytes, stream)
                                : Must(allocator->Allocate(bytes, stream));
      };
      const auto take_other = [&] { return others_on_stream ? take(kMiB) : Must(allocator->Allocate(kMiB)); };
      void* const a = take(8 * kMiB);
      take_other();
      void* const b = take_other();
      take_other();
      ASSERT_OK(allocator->Deallocate(a, stream));
      ASSERT_OK(allocator->Deallocate(b));
      EXPECT_EQ(take(kMiB), b);
      EXPECT_EQ(take(8 * kMiB), a);
    }
  }
}

// The path that a request takes must not count towards who becomes the main stream.
TEST(Watching, ChangesNoAddressOnSeveralStreams) {
  const auto addresses = [](const std::string& options, uint32_t seed, bool by_request) {
    const auto allocator = MakeQuiet("backing=simulated,limit=64MiB," + options);
    std::mt19937 random(seed);
    std::vector<void*> all;
    std::vector<void*> live;
    uintptr_t favourite = 0;
    for (int step = 0; step < 800; ++step) {
      if (random() % 200 == 0) favourite = random() % 3;
      const uintptr_t handle = random() % (seed % 2 == 0 ? 2 : 100) == 0 ? random() % 3 : favourite;
      const int on_stream = handle != 2 ? 1 : 0;
      if (live.empty() || random() % 100 < 52) {
        const bfc_request request = {sizeof(request), 1 + random() % (4 * kMiB), 0, PointerTo(handle), on_stream, 1};
        all.push_back(by_request       ? bfc_allocate_request(allocator->handle(), &request)
                      : on_stream != 0 ? bfc_try_allocate_async(allocator->handle(), request.bytes, 0, request.stream)
                                       : bfc_try_allocate(allocator->handle(), request.bytes, 0));
        if (all.back() != nullptr) live.push_back(all.back());
        continue;
      }
      std::swap(live[random() % live.size()], live.back());
      EXPECT_OK(on_stream != 0 ? allocator->Deallocate(live.back(), Stream::FromHandle(handle))
                               : allocator->Deallocate(live.back()));
      live.pop_back();
    }
    return all;
  };
  for (uint32_t seed = 0; seed < 40; ++seed) {
    const std::string growth = seed < 20 ? "growth=fixed" : "growth=paged";
    const std::vector<void*> usual = addresses(growth, seed, /*by_request=*/false);
    ASSERT_EQ(addresses(growth, seed, /*by_request=*/true), usual) << seed;
    ASSERT_EQ(addresses(growth + ",stacks=3MiB", seed, /*by_request=*/false), usual) << seed;
  }
}

class TwoStreams : public testing::Test {
 protected:
  std::unique_ptr<BfcAllocator> Make(const std::string& options) {
    return MakeQuiet("backing=simulated,keep_streams=true," + options, {.timeline = timeline_});
  }

  // Takes blocks of one size, side by side.
  static std::vector<void*> Take(BfcAllocator& allocator, Stream stream, size_t count, uint64_t bytes) {
    std::vector<void*> blocks(count);
    for (void*& block : blocks) block = Must(allocator.Allocate(bytes, stream));
    return blocks;
  }

  static void Churn(BfcAllocator& allocator, std::optional<Stream> stream, int rounds) {
    for (int i = 0; i < rounds; ++i) {
      if (!stream) TakeAndFree(allocator, 256);
      if (stream) {
        ASSERT_OK(allocator.Deallocate(Must(allocator.Allocate(256, *stream)), *stream));
      }
    }
  }

  const std::shared_ptr<ModelTimeline> timeline_ = std::make_shared<ModelTimeline>();
  const Stream s1_ = timeline_->Create(0x10);
  const Stream s2_ = timeline_->Create(0x20);
};

TEST_F(TwoStreams, WhatIsPendingInsideAHoleIsShownAndKeptFromOthers) {
  const auto allocator = Make("growth=fixed,limit=5MiB");
  const std::vector<void*> blocks = Take(*allocator, s1_, 4, kMiB);
  timeline_->Launch(s1_);
  ASSERT_OK(allocator->Deallocate(blocks[0], s1_));
  ASSERT_OK(allocator->Deallocate(blocks[1]));
  ASSERT_OK(allocator->Deallocate(blocks[2], s1_));

  EXPECT_EQ(allocator->GetStats().pending_bytes, 2 * kMiB);
  EXPECT_EQ(allocator->GetStats().largest_free_block_bytes, kMiB);
  std::string states;
  const proto::MemoryDump dump = allocator->RecordMemoryMap();
  for (const proto::MemChunk& chunk : dump.chunk()) states += chunk.in_use() ? 'L' : chunk.hold() != 0 ? 'P' : 'F';
  EXPECT_EQ(states, "PFPLF");

  const std::vector<void*> others = {Must(allocator->Allocate(kMiB)), Must(allocator->Allocate(kMiB, s2_))};
  EXPECT_THAT(others, testing::UnorderedElementsAre(blocks[1], PointerTo(AddressOf(blocks[3]) + kMiB)));
  EXPECT_EQ(timeline_->waits + timeline_->blocks, 0);
  Must(allocator->Allocate(kMiB, s2_));
  EXPECT_EQ(timeline_->waits, 1);
  EXPECT_EQ(timeline_->blocks, 0);
  Must(allocator->Allocate(kMiB));
  EXPECT_EQ(timeline_->blocks, 1);
}

// The pool is fixed and roomy, so no miss makes it look at its streams.
TEST_F(TwoStreams, AStreamThatHasGoneQuietLetsTheHeapMergeAgain) {
  for (const std::optional<Stream> successor : {std::optional(s2_), std::optional<Stream>()}) {
    const auto allocator = Make("growth=fixed,limit=1GiB");
    timeline_->blocks = 0;
    const std::vector<void*> blocks = Take(*allocator, s1_, 100, kMiB);
    for (void* block : blocks) ASSERT_OK(allocator->Deallocate(block, s1_));
    timeline_->Launch(s1_);
    Churn(*allocator, successor, 1000);
    EXPECT_GE(allocator->GetStats().pending_bytes, 100 * kMiB);

    timeline_->Synchronize(s1_);
    Churn(*allocator, successor, 1000);
    EXPECT_LE(allocator->GetStats().pending_bytes, 512);
    EXPECT_EQ(Must(successor ? allocator->Allocate(150 * kMiB, *successor) : allocator->Allocate(150 * kMiB)),
              blocks[0]);
    EXPECT_EQ(timeline_->waits + timeline_->blocks, 0);
  }
}

TEST_F(TwoStreams, TheBusyStreamTakesOverFromOneThatIsStillRunning) {
  const auto allocator = Make("growth=fixed,limit=1GiB");
  Churn(*allocator, s1_, 1);
  timeline_->Launch(s1_);
  Churn(*allocator, s2_, 200);
  // Only in a merging heap does a pending hole merge with the free one after it.
  void* const first = Must(allocator->Allocate(kMiB, s2_));
  ASSERT_OK(allocator->Deallocate(first, s2_));
  EXPECT_EQ(Must(allocator->Allocate(2 * kMiB, s2_)), first);
  EXPECT_EQ(timeline_->waits + timeline_->blocks, 0);
}

// As a data loader does: one block a step is made on a side stream, and freed on the main one.
TEST_F(TwoStreams, ASideStreamReusesWhatTheMainOneHasFinishedWith) {
  const auto allocator = Make("growth=paged,limit=8GiB");
  for (int step = 0; step < 100; ++step) {
    void* const batch = Must(allocator->Allocate(16 * kMiB, s2_));
    timeline_->Synchronize(s1_);
    for (void* block : Take(*allocator, s1_, 100, kMiB)) ASSERT_OK(allocator->Deallocate(block, s1_));
    timeline_->Launch(s1_);
    ASSERT_OK(allocator->Deallocate(batch, s1_));
  }
  EXPECT_LE(allocator->GetStats().peak_pool_bytes, (100 + 4 * 16) * kMiB);
  EXPECT_EQ(timeline_->waits + timeline_->blocks, 0);
}

TEST_F(TwoStreams, AMissAsksAboutAFewStreamsHoweverManyThereAre) {
  const auto allocator = Make("growth=paged,limit=8GiB");
  for (uintptr_t handle = 0x100; handle < 0x100 + 500; ++handle) {
    const Stream stream = timeline_->Create(handle);
    timeline_->Launch(stream);
    ASSERT_OK(allocator->Deallocate(Must(allocator->Allocate(256, stream)), stream));
  }
  timeline_->records = timeline_->queries = 0;
  Must(allocator->Allocate(64 * kMiB, s1_));
  EXPECT_LE(timeline_->records + timeline_->queries, 40);

  // All of them still count before a request fails.
  EXPECT_OK(allocator->Allocate(8 * kGiB - 66 * kMiB, s1_).status());
  EXPECT_OK(allocator->Allocate(2 * kMiB).status());
}

TEST_F(TwoStreams, ARunOfManySmallPendingHolesIsFoundBeforeTheHostIsBlocked) {
  const auto allocator = Make("growth=fixed,limit=1MiB");
  const std::vector<void*> blocks = Take(*allocator, s1_, 4096, 256);
  timeline_->Launch(s1_);
  timeline_->Launch(s2_);
  for (size_t i = 0; i < blocks.size(); ++i) ASSERT_OK(allocator->Deallocate(blocks[i], i % 2 == 0 ? s1_ : s2_));
  EXPECT_EQ(Must(allocator->Allocate(kMiB, timeline_->Create(0x30))), blocks[0]);
  EXPECT_EQ(timeline_->waits, 2);
  EXPECT_EQ(timeline_->blocks, 0);
}

// Threads change the main stream under each other's misses, trims and questions.
TEST(MainStreamUnderThreads, NoBlockIsGivenTwiceAndNoRequestFails) {
  const auto allocator = MakeQuiet("backing=host,growth=paged,page=64KiB,limit=24MiB");
  std::atomic<int> running = 3;
  const auto work = [&](uint32_t seed) {
    std::mt19937 random(seed);
    for (int burst = 0; burst < 40; ++burst) {
      const bool plain = random() % 5 == 0;
      const Stream stream = Stream::FromHandle(random() % 2);
      std::vector<uint32_t*> blocks(1 + random() % 150);
      for (uint32_t*& block : blocks) {
        const uint64_t bytes = 4 + random() % (256 << random() % 8);
        block = static_cast<uint32_t*>(Must(plain ? allocator->Allocate(bytes) : allocator->Allocate(bytes, stream)));
        *block = seed;
      }
      for (uint32_t* block : blocks) {
        EXPECT_EQ(*block, seed);
        EXPECT_OK(plain ? allocator->Deallocate(block) : allocator->Deallocate(block, stream));
      }
    }
    --running;
  };
  const std::array<std::jthread, 3> threads = {std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)};
  do {
    const Stats stats = allocator->GetStats();
    EXPECT_LE(stats.bytes_in_use + stats.pending_bytes + stats.largest_free_block_bytes, stats.pool_bytes);
    Must(allocator->Trim());
    EXPECT_OK(allocator->Validate());
    std::this_thread::yield();
  } while (running != 0);
}

}  // namespace
}  // namespace bfc
