// Stray writes and leaks: the option debug, AddressSanitizer's poison, and the report at destruction.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "bfc/bfc.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::AllOf;
using testing::HasSubstr;

char* Take(BfcAllocator& pool, size_t bytes, const char* owner) {
  const ScopedLabel label(owner);
  return static_cast<char*>(Must(pool.Allocate(bytes)));
}

// As code that was built without the sanitizer would.
[[gnu::no_sanitize_address]] void Scribble(char* byte) { *static_cast<volatile char*>(byte) = 1; }

class DebugTest : public testing::TestWithParam<const char*> {
 protected:
  const std::unique_ptr<BfcAllocator> pool_ = MakeQuiet(std::string("debug=true,limit=8MiB,") + GetParam());
};
INSTANTIATE_TEST_SUITE_P(Each, DebugTest,
                         testing::Values("growth=paged", "growth=regions,split=classic", "two_ended=true"));

// Scenario 19.
TEST_P(DebugTest, NamesTheBlockInEveryKindOfMisuse) {
  char* const first = Take(*pool_, 1000, "first");
  char* const second = Take(*pool_, 1000, "second");
  const auto names = [](const char* fault, const std::string& owner) {
    return AllOf(HasSubstr(fault), HasSubstr("the block of 1000 bytes"), HasSubstr("labelled \"" + owner + "\""));
  };
  std::memset(first, 1, 1000);
  ASSERT_OK(pool_->Validate());

  Scribble(first + 1000);
  const absl::Status overrun = pool_->Deallocate(first);
  EXPECT_TRUE(absl::IsDataLoss(overrun));
  EXPECT_THAT(MessageOf(overrun), names("write past the end, at byte 1000", "first"));
  Scribble(first + 5);
  EXPECT_THAT(MessageOf(pool_->Validate()), names("write after free, at byte 5", "first"));
  EXPECT_THAT(MessageOf(pool_->Deallocate(first)), names("double free", "first"));
  EXPECT_THAT(MessageOf(pool_->Deallocate(second + 256)), names("interior pointer", "second"));

  EXPECT_OK(pool_->Deallocate(second));
  EXPECT_OK(pool_->Validate());
  EXPECT_EQ(pool_->GetStats().bytes_in_use, 0);
}

TEST_P(DebugTest, GuardsABlockThatNeedsNoPadding) {
  char* const block = Take(*pool_, 4096, "even");
  EXPECT_EQ(Must(pool_->RequestedSize(block)), 4096);
  Scribble(block + 4096 + 255);
  EXPECT_THAT(MessageOf(pool_->Validate()), HasSubstr("past the end, at byte 4351"));
  EXPECT_OK(pool_->Deallocate(block, Stream())) << "damage is reported once";
}

TEST_P(DebugTest, FindsAWriteAfterFreeAsTheBlockLeavesQuarantine) {
  char* const block = Take(*pool_, 1000, "stale");
  ASSERT_OK(pool_->Deallocate(block));
  Scribble(block + 999);
  absl::Status found;
  for (int i = 0; i < 100 && found.ok(); ++i) {
    char* const other = Take(*pool_, 64 * kKiB, "other");
    ASSERT_NE(other, block);
    found = pool_->Deallocate(other);
  }
  EXPECT_THAT(MessageOf(found), AllOf(HasSubstr("write after free, at byte 999"), HasSubstr("stale")));
}

TEST_P(DebugTest, QuarantineNeverCausesAFailureOrKeepsMemory) {
  for (int i = 0; i < 3; ++i) TakeAndFree(*pool_, 8 * kMiB - 256);
  EXPECT_EQ(pool_->GetStats().num_failures, 0);
  EXPECT_EQ(Must(pool_->Trim()), 8 * kMiB);
}

TEST_P(DebugTest, FindsNothingInThreadsThatBehave) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([this, thread] {
      for (size_t bytes = 1; bytes < 40'000; bytes += 97) {
        char* const block = Take(*pool_, bytes, "good");
        std::memset(block, thread, bytes);
        ASSERT_OK(bytes % 2 == 0 ? pool_->Deallocate(block) : pool_->Deallocate(block, Stream::FromHandle(thread)));
      }
    });
  }
  for (int i = 0; i < 20; ++i) EXPECT_OK(pool_->Validate());
}

TEST(Debug, QuarantineFailsNoRequestAmongThreads) {
  constexpr int kThreads = 8;
  constexpr uint64_t kBytes = 64 * kKiB;
  const auto pool = MakeQuiet("two_ended=true,debug=true,limit=" + std::to_string(kThreads * (kBytes + 256)));
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&pool] {
      for (int i = 0; i < 300; ++i) {
        const absl::StatusOr<void*> block = pool->Allocate(kBytes, {.may_fail = true});
        ASSERT_OK(block.status());
        std::this_thread::yield();
        ASSERT_OK(pool->Deallocate(*block));
      }
    });
  }
}

TEST(Debug, FillsWhatIsFreed) {
  // Memory of the user's own is not poisoned.
  const auto pool = MakeQuiet("debug=true,backing=host", {.backing = Must(MakeBacking({}))});
  char* const block = Take(*pool, 1000, "");
  ASSERT_OK(pool->Deallocate(block));
  EXPECT_EQ(std::count(block, block + 1000, '\xdd'), 1000);
}

TEST(Debug, MustBeToldWhatAUsersBackingHolds) {
  EXPECT_THAT(MessageOf(BfcAllocator::Create("debug=true", {.backing = Must(MakeBacking({}))})),
              HasSubstr("the option backing must say"));
}

TEST(Debug, QuarantinesAddressesWithNoMemory) {
  const auto pool = MakeQuiet("backing=simulated,debug=true");
  char* const block = Take(*pool, 1000, "ghost");
  ASSERT_OK(pool->Deallocate(block));
  EXPECT_NE(Take(*pool, 1000, ""), block);
  EXPECT_THAT(MessageOf(pool->Deallocate(block)), HasSubstr("ghost"));
}

TEST(Debug, HasItsOwnCodeInC) {
  const auto pool = MakeQuiet("debug=true");
  char* const block = Take(*pool, 10, "");
  Scribble(block + 10);
  EXPECT_EQ(bfc_free(pool->handle(), block), BFC_ERROR_DAMAGED);
  EXPECT_EQ(bfc_validate(pool->handle()), 0);
  Scribble(block);
  EXPECT_EQ(bfc_validate(pool->handle()), BFC_ERROR_DAMAGED);
}

std::string PrintedAtDestruction(std::unique_ptr<BfcAllocator> pool) {
  testing::internal::CaptureStderr();
  pool.reset();
  return testing::internal::GetCapturedStderr();
}

TEST(Destruction, PrintsDamageThatNobodyHasMet) {
  auto pool = MakeQuiet("debug=true,max_logs=1");
  char* const block = Take(*pool, 10, "late");
  ASSERT_OK(pool->Deallocate(block));
  Scribble(block);
  EXPECT_THAT(PrintedAtDestruction(std::move(pool)), AllOf(HasSubstr("write after free"), HasSubstr("late")));
}

TEST(Destruction, ListsLiveBlocksByOwner) {
  auto pool = MakeQuiet("name=leaky,max_logs=1");
  Take(*pool, kKiB, "small\x1b[2J");
  Take(*pool, kMiB, "cache");
  Take(*pool, kMiB, "cache");
  EXPECT_EQ(PrintedAtDestruction(std::move(pool)),
            "bfc: leaky was destroyed with 2 MiB still in use, in 3 blocks.\nLargest owners:\n"
            "       2 MiB  \"cache\", in 2 blocks\n       1 KiB  \"small\\x1b[2J\", in 1 block\n");
}

TEST(Destruction, IsSilentWithNoLeakOrNoLogs) {
  auto clean = MakeQuiet("max_logs=1");
  TakeAndFree(*clean, 1);
  EXPECT_EQ(PrintedAtDestruction(std::move(clean)), "");
  auto quiet = MakeQuiet("");
  Take(*quiet, 1, "");
  EXPECT_EQ(PrintedAtDestruction(std::move(quiet)), "");
}

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define BFC_TEST_POISON
#endif
#endif

#if defined(BFC_TEST_POISON)
extern "C" int __lsan_do_recoverable_leak_check();

void Write(char* byte) { *static_cast<volatile char*>(byte) = 1; }

TEST(Poison, CoversPaddingAndFreeMemory) {
  for (const char* options : {"growth=paged", "growth=regions", "debug=true"}) {
    const auto pool = MakeQuiet(options);
    char* const first = Take(*pool, 1000, "");
    char* const second = Take(*pool, 1000, "");
    std::memset(first, 1, 1000);
    EXPECT_DEATH(Write(first + 1000), "use-after-poison");
    EXPECT_DEATH(Write(second + 4096), "use-after-poison");
    ASSERT_FALSE(pool->Deallocate(first + 256).ok());
    Write(first + 256);
    ASSERT_OK(pool->Deallocate(first));
    EXPECT_DEATH(Write(first), "use-after-poison");
    ASSERT_OK(pool->Deallocate(second, Stream()));
    EXPECT_DEATH(Write(second), "use-after-poison");
  }
}

TEST(Poison, CoversTheDefaultAllocator) {
  char* const block = Take(*Must(BfcAllocator::Default(BfcAllocator::kHost)), 1000, "");
  EXPECT_DEATH(Write(block + 1000), "use-after-poison");
}

TEST(Poison, APointerKeptInABlockIsNoLeak) {
  for (const char* options : {"growth=paged", "growth=regions"}) {
    const auto pool = MakeQuiet(options);
    auto* const slot = reinterpret_cast<int**>(Take(*pool, sizeof(int*), ""));
    // On a thread, whose stack keeps no stray copy.
    std::thread([slot] { *slot = new int; }).join();
    EXPECT_EQ(__lsan_do_recoverable_leak_check(), 0);
    delete *slot;
  }
}

TEST(Poison, GoesWithThePool) {
  for (const char* options : {"growth=paged", "growth=regions"}) {
    char* const old = Take(*MakeQuiet(options), 1, "");
    ASSERT_EQ(mmap(old, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), old);
    Write(old + 100);
    munmap(old, 4096);
  }
}
#endif

}  // namespace
}  // namespace bfc
