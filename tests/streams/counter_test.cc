// CounterTimeline: frees that wait for the caller's safe frontier.
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "bfc/bfc.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

const Stream kCompute = Stream::FromHandle(1);
const Stream kCopy = Stream::FromHandle(2);

class CounterTest : public testing::Test {
 protected:
  std::unique_ptr<BfcAllocator> Make(const std::string& options, Hooks hooks = {}) {
    hooks.timeline =
        std::make_shared<CounterTimeline>([this] { return count_.load(); }, [this] { return frontier_.load(); });
    return MakeQuiet("limit=1MiB," + options, std::move(hooks));
  }

  std::atomic<uint64_t> count_ = 1;
  std::atomic<uint64_t> frontier_ = 0;
};

TEST_F(CounterTest, OnlyTheFreeingStreamReusesMemoryBeforeTheFrontier) {
  for (const char* options :
       {"growth=fixed", "growth=regions", "growth=paged", "keep_streams=true", "two_ended=true"}) {
    SCOPED_TRACE(options);
    const auto pool = Make(options);
    void* const block = Must(pool->Allocate(kMiB, kCompute));
    ASSERT_OK(pool->Deallocate(block, kCompute));
    EXPECT_THAT(MessageOf(pool->Allocate(1)),
                testing::HasSubstr("only 0 B of it can be used yet.\n1 MiB is freed but waits"));
    EXPECT_TRUE(absl::IsResourceExhausted(pool->Allocate(1, kCopy).status()));
    EXPECT_EQ(Must(pool->Trim()), 0);

    EXPECT_EQ(Must(pool->Allocate(kMiB, kCompute)), block);
    ++count_;
    ASSERT_OK(pool->Deallocate(block, kCompute));
    frontier_ = count_ - 1;
    EXPECT_FALSE(pool->Allocate(1).ok());
    frontier_ = count_++;
    EXPECT_EQ(Must(pool->Allocate(kMiB, kCopy)), block);
    EXPECT_OK(pool->Validate());
  }
}

TEST_F(CounterTest, NoFreeIsHeldUpByALaterNeighbour) {
  const auto pool = Make("growth=fixed");
  ASSERT_OK(pool->KeepStream(kCompute));
  std::vector<void*> blocks(256);
  for (void*& block : blocks) block = Must(pool->Allocate(4 * kKiB));
  for (void* block : blocks) {
    ASSERT_OK(pool->Deallocate(block, kCompute));
    ++count_;
  }
  for (void* block : blocks) {
    ASSERT_FALSE(pool->Allocate(1).ok());
    ++frontier_;
    ASSERT_EQ(Must(pool->Allocate(4 * kKiB)), block);
  }
  EXPECT_OK(pool->Validate());
}

TEST_F(CounterTest, AStreamJoinsItsOwnSeparateFrees) {
  const auto pool = Make("growth=fixed");
  for (void* half : {Must(pool->Allocate(kMiB / 2)), Must(pool->Allocate(kMiB / 2))}) {
    ASSERT_OK(pool->Deallocate(half, kCompute));
    ++count_;
  }
  EXPECT_OK(pool->Allocate(kMiB, kCompute).status());
}

TEST_F(CounterTest, FreesAtOneCountMerge) {
  const auto pool = Make("growth=fixed");
  std::vector<void*> blocks(256);
  for (void*& block : blocks) block = Must(pool->Allocate(4 * kKiB));
  for (size_t i = 0; i < blocks.size(); ++i) {
    count_ = 1 + i / 64;
    ASSERT_OK(pool->Deallocate(blocks[i], kCompute));
  }
  EXPECT_EQ(pool->RecordMemoryMap().chunk_size(), 4);
}

TEST_F(CounterTest, ThreadsNeverGetWhatAnotherStreamFreedBeyondTheFrontier) {
  const auto pool = Make("growth=fixed,retry=60s");
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (uint64_t thread = 1; thread <= 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 500; ++i) {
        // One size, so that a block's first words are those that its last owner wrote.
        auto* const last = static_cast<uint64_t*>(Must(pool->Allocate(16 * kKiB, Stream::FromHandle(thread))));
        EXPECT_TRUE(last[0] == thread || last[1] <= frontier_);
        last[0] = thread;
        const uint64_t now = last[1] = ++count_;
        ASSERT_OK(pool->Deallocate(last, Stream::FromHandle(thread)));
        for (uint64_t seen = frontier_; seen + 16 < now && !frontier_.compare_exchange_weak(seen, now - 16);) {
        }
      }
    });
  }
}

TEST_F(CounterTest, ThePressureCallbackCanMoveTheFrontier) {
  const auto pool = Make("", {.on_pressure = [this](size_t) { return frontier_.exchange(count_) != count_; }});
  ASSERT_OK(pool->Deallocate(Must(pool->Allocate(kMiB)), kCompute));
  EXPECT_OK(pool->Allocate(kMiB).status());
  EXPECT_EQ(frontier_, 1);
}

TEST_F(CounterTest, RetryWaitsForTheFrontier) {
  const auto pool = Make("retry=60s");
  ASSERT_OK(pool->Deallocate(Must(pool->Allocate(kMiB)), kCompute));
  const std::jthread device([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    frontier_ = 1;
  });
  EXPECT_OK(pool->Allocate(kMiB).status());
  EXPECT_EQ(frontier_, 1);
}

TEST_F(CounterTest, DebugLeavesAloneWhatTheCounterHolds) {
  const auto pool = Make("debug=true");
  char* const block = static_cast<char*>(Must(pool->Allocate(100, kCompute)));
  *block = 7;
  ASSERT_OK(pool->Deallocate(block, kCompute));
  EXPECT_EQ(*block, 7);
  EXPECT_NE(pool->GetStats().pending_bytes, 0);
}

TEST(CounterFromC, GatesReuse) {
  uint64_t frontier = 4;
  bfc_hooks hooks = {.struct_size = sizeof(hooks), .user = &frontier, .freed_at = [](void*) -> uint64_t { return 5; }};
  EXPECT_EQ(bfc_create_with_hooks("", &hooks), nullptr);
  EXPECT_THAT(bfc_last_error(), testing::HasSubstr("both freed_at and safe_frontier"));

  hooks.safe_frontier = [](void* user) { return *static_cast<uint64_t*>(user); };
  bfc_allocator* const pool = bfc_create_with_hooks("limit=1MiB,max_logs=0", &hooks);
  ASSERT_EQ(bfc_free_async(pool, bfc_allocate(pool, kMiB, 0), nullptr), 0);
  EXPECT_EQ(bfc_try_allocate(pool, 1, 0), nullptr);
  frontier = 5;
  EXPECT_NE(bfc_try_allocate(pool, kMiB, 0), nullptr);
  bfc_destroy(pool);
}

}  // namespace
}  // namespace bfc
