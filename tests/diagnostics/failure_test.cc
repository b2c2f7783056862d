// What happens when memory runs out: the message, the dump, the callbacks and waiting.
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "tests/support/scratch_dir.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

void* TakeAs(BfcAllocator& allocator, std::string_view name, uint64_t bytes) {
  const ScopedLabel label(name);
  return Must(allocator.Allocate(bytes));
}

TEST(Failure, ExplainsAFullPoolAndLeavesAPrivateDump) {
  const ScratchDir dir;
  const auto allocator = MakeQuiet("backing=simulated,name=gpu,limit=1GiB,max_logs=1,dump_dir=" + dir.path());
  TakeAs(*allocator, "step", 6 * kMiB);
  TakeAs(*allocator, "old", 1000 * kMiB);
  const ScopedLabel label("attention", 7);
  testing::internal::CaptureStderr();
  const absl::Status status = allocator->Allocate(32 * kMiB).status();
  const std::string logged = testing::internal::GetCapturedStderr();

  ASSERT_EQ(dir.Files().size(), 1);
  EXPECT_EQ(status,
            absl::ResourceExhaustedError(
                "gpu is out of memory (full): cannot allocate 32 MiB (33554432 bytes) for \"attention\" at step 7.\n"
                "1006 MiB of the 1 GiB limit is in use, so the pool is 14 MiB short.\n"
                "In use 1006 MiB in 2 blocks; free 0 B, largest block 0 B; pool 1006 MiB; limit 1 GiB.\n"
                "Largest owners:\n"
                "    1000 MiB  \"old\", in 1 block\n"
                "       6 MiB  \"step\", in 1 block\n"
                "Dump: " +
                dir.Files()[0]));
  EXPECT_THAT(logged, HasSubstr(MessageOf(status)));
  struct stat file{};
  ASSERT_EQ(stat(dir.Files()[0].c_str(), &file), 0);
  EXPECT_EQ(file.st_mode & 0777, 0600);
  const proto::FailedRequest request = ReadDump(dir.Files()[0]).failed_request();
  EXPECT_EQ(request.rounded_bytes(), 32 * kMiB);
  EXPECT_EQ(request.op_name(), "attention");
  EXPECT_EQ(request.step_id(), 7);
}

TEST(Failure, TakesAtMostTwelvePlainLinesWhateverTheNames) {
  const ScratchDir dir;
  const auto allocator = MakeQuiet("backing=simulated,name=../a\nb\x1b[2J,limit=64MiB,dump_dir=" + dir.path());
  for (int i = 0; i < 31; ++i) {
    const ScopedLabel label("\x1b]0;x\a\n\xff\xe2\x80\xae" + std::to_string(i) + std::string(5000, 'x'));
    Must(allocator->Allocate(256, 2 * kMiB));
  }
  const std::string message = MessageOf(allocator->Allocate(8 * kMiB));
  EXPECT_LE(std::count(message.begin(), message.end(), '\n'), 11);
  EXPECT_THAT(message, AllOf(HasSubstr("27 other owners"), HasSubstr("\\x1b]0;x\\x07\\x0a"), HasSubstr("\\u202e"),
                             Not(HasSubstr("\x1b"))));
  ASSERT_EQ(dir.Files().size(), 1);
  EXPECT_EQ(ReadDump(dir.Files()[0]).chunk(0).op_name().size(), 1024);
}

TEST(Failure, AFloodIsBoundedInDumpsAndOutput) {
  const ScratchDir dir;
  const auto allocator = MakeQuiet("backing=simulated,limit=4MiB,max_dumps=2,max_logs=3,dump_dir=" + dir.path());
  for (int i = 0; i < 16384; ++i) TakeAs(*allocator, "tiny", 256);
  testing::internal::CaptureStderr();
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 50; ++i) {
        EXPECT_THAT(MessageOf(allocator->Allocate(kMiB)),
                    AllOf(HasSubstr("(full)"), HasSubstr("\"tiny\", in 16384 blocks")));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  const std::string logged = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::count(logged.begin(), logged.end(), '\n'), 3 * 6 + 1);
  EXPECT_EQ(dir.Files().size(), 2);
  EXPECT_EQ(allocator->GetStats().num_failures, 400);
}

TEST(Failure, ARequestThatMayFailIsSilent) {
  const ScratchDir dir;
  Hooks hooks;
  hooks.on_pressure = [](size_t) {
    ADD_FAILURE();
    return false;
  };
  hooks.on_out_of_memory = [](const OutOfMemory&) { ADD_FAILURE(); };
  const auto allocator = MakeQuiet("backing=simulated,limit=2MiB,retry=1h,max_logs=5,dump_dir=" + dir.path(), hooks);
  Must(allocator->Allocate(2 * kMiB));
  testing::internal::CaptureStderr();
  EXPECT_TRUE(absl::IsResourceExhausted(allocator->Allocate(1, {.may_fail = true}).status()));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(dir.Files(), testing::IsEmpty());
}

TEST(Failure, HonoursTensorFlowsVariable) {
  const ScratchDir dir;
  setenv("TF_BFC_MEMORY_DUMP", (dir.path() + "/oom").c_str(), 1);
  const auto allocator = Must(BfcAllocator::Create("backing=simulated,name=GPU_0_bfc,limit=2MiB,max_logs=0"));
  unsetenv("TF_BFC_MEMORY_DUMP");
  EXPECT_THAT(MessageOf(allocator->Allocate(kGiB)), HasSubstr("Dump: " + dir.path() + "/oom_GPU_0_bfc."));
  ASSERT_THAT(dir.Files(), testing::ElementsAre(testing::MatchesRegex(".*/oom_GPU_0_bfc\\.[0-9]{16}")));
  EXPECT_EQ(ReadDump(dir.Files()[0]).allocator_name(), "GPU_0_bfc");
}

TEST(Failure, ADumpThatCannotBeWrittenIsReported) {
  const auto allocator = MakeQuiet("backing=simulated,limit=2MiB,dump_dir=/dev/null/dumps");
  EXPECT_THAT(MessageOf(allocator->Allocate(kGiB)),
              AllOf(HasSubstr("(too_large)"), HasSubstr("No dump: cannot write")));
  EXPECT_OK(allocator->Allocate(kMiB).status());
}

TEST(Failure, CallbacksMayCallBackIn) {
  const ScratchDir dir;
  std::unique_ptr<BfcAllocator> allocator;
  std::vector<void*> cache;
  std::vector<Verdict> verdicts;
  int64_t held = 0;
  Hooks hooks;
  hooks.on_pressure = [&](size_t bytes) {
    EXPECT_FALSE(allocator->Allocate(bytes).ok());
    if (!cache.empty()) {
      EXPECT_OK(allocator->Deallocate(cache.back()));
      cache.pop_back();
    }
    return true;
  };
  hooks.on_out_of_memory = [&](const OutOfMemory& report) {
    verdicts.push_back(report.verdict);
    EXPECT_OK(report.dump_to(dir.path() + "/mine.pb"));
    EXPECT_FALSE(allocator->Allocate(report.requested_bytes).ok());
  };
  hooks.on_region_gained = [&](AddressRange range) {
    EXPECT_EQ(held += range.bytes, allocator->GetStats().pool_bytes);
  };
  hooks.on_region_released = [&](AddressRange range) { held -= range.bytes; };
  allocator = MakeQuiet("backing=simulated,limit=64MiB", hooks);
  for (int i = 0; i < 8; ++i) cache.push_back(Must(allocator->Allocate(8 * kMiB)));

  Must(allocator->Allocate(40 * kMiB));
  EXPECT_EQ(cache.size(), 3);
  EXPECT_THAT(verdicts, testing::IsEmpty());
  EXPECT_FALSE(allocator->Allocate(40 * kMiB).ok());
  EXPECT_THAT(verdicts, testing::ElementsAre(Verdict::kFull));
  EXPECT_EQ(ReadDump(dir.path() + "/mine.pb").failed_request().requested_bytes(), 40 * kMiB);
  allocator.reset();
  EXPECT_EQ(held, 0);
}

TEST(Failure, APressureCallbackThatFreesNothingIsAskedOnce) {
  std::unique_ptr<BfcAllocator> allocator;
  int calls = 0;
  Hooks hooks;
  hooks.on_pressure = [&](size_t) {
    TakeAndFree(*allocator, 256);
    return ++calls < 100;
  };
  allocator = MakeQuiet("backing=simulated,limit=64MiB", hooks);
  Must(allocator->Allocate(40 * kMiB));
  EXPECT_FALSE(allocator->Allocate(40 * kMiB).ok());
  EXPECT_EQ(calls, 1);
}

TEST(Failure, UnderChurnBlamesWhatTheRequestMet) {
  const auto allocator = MakeQuiet("backing=simulated,limit=64MiB");
  const auto churn = [&] {
    for (int i = 0; i < 2000; ++i) {
      const absl::StatusOr<void*> block = allocator->Allocate(40 * kMiB);
      EXPECT_THAT(MessageOf(block.ok() ? allocator->Deallocate(*block) : block.status()),
                  Not(HasSubstr("(fragmented)")));
    }
  };
  std::thread other(churn);
  churn();
  other.join();
}

TEST(Callbacks, RegionsAreReportedInOrderWhateverTheThread) {
  std::unique_ptr<BfcAllocator> allocator;
  std::string order;
  Hooks hooks;
  hooks.on_region_gained = [&](AddressRange) { order += "+"; };
  hooks.on_region_released = [&](AddressRange) {
    if (order == "+") std::thread([&] { Must(allocator->Allocate(256)); }).join();
    order += "-";
  };
  allocator = MakeQuiet("backing=simulated", hooks);
  TakeAndFree(*allocator, 256);
  Must(allocator->Trim());
  EXPECT_EQ(order, "+-+");
  allocator.reset();
}

TEST(Retry, WaitsForAnotherThreadsFreeOfAnyKind) {
  for (const bool on_stream : {false, true}) {
    std::promise<void> failing;
    Hooks hooks;
    hooks.on_pressure = [&](size_t) {
      failing.set_value();
      return false;
    };
    const auto allocator = MakeQuiet("backing=simulated,limit=64MiB,retry=1h", hooks);
    void* all = Must(allocator->Allocate(64 * kMiB));
    auto waiter = std::async(std::launch::async, [&] { return allocator->Allocate(kMiB); });
    failing.get_future().wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    ASSERT_OK(on_stream ? allocator->Deallocate(all, Stream()) : allocator->Deallocate(all));
    EXPECT_OK(waiter.get().status());
    // An hour would be noticed.
    EXPECT_THAT(MessageOf(allocator->Allocate(65 * kMiB)), HasSubstr("(too_large)"));
  }
}

TEST(Retry, GivesUpInTheEnd) {
  const auto allocator = MakeQuiet("backing=simulated,limit=64MiB,retry=30ms");
  void* all = Must(allocator->Allocate(64 * kMiB));
  EXPECT_THAT(MessageOf(allocator->Allocate(kMiB)), HasSubstr("(full)"));
  EXPECT_OK(allocator->Deallocate(all));
}

}  // namespace
}  // namespace bfc
