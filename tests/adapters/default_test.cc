// The default allocators. They last as long as the process, so each case has devices of its own.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <latch>
#include <thread>
#include <vector>

#include "bfc/bfc.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::HasSubstr;

class Default : public testing::Test {
 protected:
  static void SetVariable(const char* options) { setenv("BFC_OPTIONS", options, 1); }
  void SetUp() override { SetVariable("backing=simulated,capacity=1GiB,limit=64MiB,device=7,name=job"); }
  void TearDown() override { unsetenv("BFC_OPTIONS"); }
};

TEST_F(Default, TheHostsStaysOnTheHostAndOutlivesAFork) {
  EXPECT_EQ(bfc_configure_default_allocator(BFC_HOST, "backing=simulated"), BFC_ERROR_INVALID);
  EXPECT_THAT(bfc_last_error(), HasSubstr("it takes host or pinned"));
  BfcAllocator& host = *Must(BfcAllocator::Default(BfcAllocator::kHost));
  EXPECT_EQ(host.name(), "host_job");
  EXPECT_EQ(host.GetStats().bytes_limit, 64 * kMiB);
  void* const block = Must(host.Allocate(kMiB));
  std::memset(block, 1, kMiB);

  const pid_t child = fork();
  if (child == 0) _exit(bfc_free(bfc_default_allocator(BFC_HOST), block));
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(Default, BothLanguagesShareOnePoolThatCannotBeDestroyed) {
  bfc_allocator* const pool = bfc_default_allocator(1);
  ASSERT_NE(pool, nullptr) << bfc_last_error();
  void* const block = bfc_allocate(pool, 1000, 0);
  bfc_destroy(pool);
  BfcAllocator& same = *Must(BfcAllocator::Default(1));
  EXPECT_EQ(same.handle(), pool);
  EXPECT_EQ(same.name(), "GPU_1_job");
  EXPECT_EQ(Must(same.RequestedSize(block)), 1000U);
  EXPECT_NE(bfc_default_allocator(2), pool);
}

TEST_F(Default, TakesOptionsOnlyBeforeItsFirstUse) {
  ASSERT_EQ(bfc_configure_default_allocator(3, "history=0,limit=1MiB"), 0);
  ASSERT_EQ(bfc_configure_default_allocator(3, "limit=50%,name=mine"), 0);
  for (const auto& [options, cause] : {std::pair("limt=1", "unknown option"),
                                       {"device=4", "option device cannot be 4 for device 3's"},
                                       {"backing=host", "option backing cannot be host"}}) {
    EXPECT_EQ(bfc_configure_default_allocator(3, options), BFC_ERROR_INVALID);
    EXPECT_THAT(bfc_last_error(), HasSubstr(cause));
  }
  BfcAllocator& made = *Must(BfcAllocator::Default(3));
  EXPECT_EQ(made.name(), "mine");
  EXPECT_EQ(made.GetStats().bytes_limit, 512 * kMiB);
  EXPECT_THAT(MessageOf(BfcAllocator::ConfigureDefault(3, {})), HasSubstr("is in use already"));
}

TEST_F(Default, AFailureNamesItsCauseAndCanBeCorrected) {
  for (const int device : {-2, 256}) {
    EXPECT_EQ(bfc_default_allocator(device), nullptr);
    EXPECT_THAT(bfc_last_error(), HasSubstr("give a CUDA ordinal from 0 to 255, or BFC_HOST"));
  }
  SetVariable("limit=lots");
  EXPECT_EQ(bfc_default_allocator(200), nullptr);
  EXPECT_THAT(bfc_last_error(), HasSubstr("device 200's default allocator: BFC_OPTIONS: option limit"));
  // A kernel must never be given plain host memory, and no machine has this device.
  SetVariable("backing=host");
  EXPECT_EQ(bfc_default_allocator(200), nullptr);
  SetVariable("backing=simulated");
  EXPECT_EQ(Must(BfcAllocator::Default(200))->name(), "GPU_200_bfc");
}

TEST_F(Default, RacingThreadsGetTheSameOne) {
  std::array<BfcAllocator*, 8> got = {};
  std::latch start(got.size());
  std::vector<std::thread> threads;
  threads.reserve(got.size());
  for (BfcAllocator*& mine : got) {
    threads.emplace_back([&start, &mine] {
      start.arrive_and_wait();
      mine = Must(BfcAllocator::Default(5));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(got, testing::Each(Must(BfcAllocator::Default(5))));
}

}  // namespace
}  // namespace bfc
