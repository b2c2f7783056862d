// The backing suite on every backing that needs no driver, and what is particular to the host's.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/platform/backing_suite.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

// Hands out touching regions, which must still never merge.
class ArenaBacking final : public Backing {
 public:
  ~ArenaBacking() override { EXPECT_EQ(held_, 0); }

  absl::StatusOr<uint64_t> Acquire(uint64_t bytes) override {
    held_ += bytes;
    return std::exchange(next_, next_ + bytes);
  }
  absl::Status Release(AddressRange region) override {
    held_ -= region.bytes;
    return absl::OkStatus();
  }

 private:
  uint64_t next_ = kGiB + 256;
  uint64_t held_ = 0;
};

std::vector<BackingCase> Cases() {
  std::vector<BackingCase> cases;
  for (const std::string growth : {"fixed", "regions", "paged"}) {
    cases.push_back({"host_" + growth, "backing=host,growth=" + growth, true});
    cases.push_back({"simulated_" + growth, "backing=simulated,growth=" + growth});
    if (growth == "paged") continue;
    cases.push_back(
        {"own_" + growth, "growth=" + growth, false, nullptr, [] { return std::make_shared<ArenaBacking>(); }});
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(NoDriver, BackingSuite, testing::ValuesIn(Cases()), NameOfCase);

uint64_t ResidentBytes(AddressRange range) {
  const uint64_t page = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> pages(range.bytes / page);
  EXPECT_EQ(mincore(PointerTo(range.address), range.bytes, pages.data()), 0);
  return page * std::count_if(pages.begin(), pages.end(), [](unsigned char bits) { return bits & 1; });
}

TEST(HostBacking, ResidentMemoryObeysTheLimitAndLiveDataStays) {
  const auto allocator = MakeQuiet("backing=host,limit=32MiB");
  ASSERT_EQ(allocator->growth(), Growth::kPaged);
  std::vector<char*> survivors;
  AddressRange space;
  for (const uint64_t bytes : {16 * kMiB, 20 * kMiB, 24 * kMiB, 28 * kMiB}) {
    void* large = Must(allocator->Allocate(bytes));
    if (space.bytes == 0) space = {AddressOf(large), 128 * kMiB};
    std::memset(large, 1, bytes);
    survivors.push_back(static_cast<char*>(Must(allocator->Allocate(256, 16 * kMiB))));
    *survivors.back() = 42;
    EXPECT_THAT(ResidentBytes(space), testing::AllOf(testing::Ge(bytes), testing::Le(32 * kMiB)));
    ASSERT_OK(allocator->Deallocate(large));
  }
  Must(allocator->Trim());
  EXPECT_LE(ResidentBytes(space), kMiB);
  for (const char* survivor : survivors) EXPECT_EQ(*survivor, 42);
}

int StatusOfChild(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(HostBacking, AChildForkedAmidAllocationsCanAllocate) {
  const auto allocator = MakeQuiet("backing=host,limit=64MiB");
  // The sanitizers' own malloc is not safe across a fork, so the other thread must not need it.
  ASSERT_OK(allocator->Deallocate(Must(allocator->Allocate(32 * kMiB))));
  std::atomic<int> stage = 0;
  std::thread busy([&] {
    for (stage = 1; stage == 1;) allocator->Deallocate(*allocator->Allocate(4096)).IgnoreError();
  });
  while (stage == 0) std::this_thread::yield();
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(StatusOfChild([&] { return allocator->Allocate(48 * kMiB).ok() && allocator->Validate().ok(); }), 0);
  }
  stage = 2;
  busy.join();
}

#ifndef BFC_SANITIZED  // The sanitizers need terabytes of address space.
TEST(HostBacking, WorksUnderALimitOnAddressSpace) {
  EXPECT_EQ(StatusOfChild([] {
              const rlimit limit = {3 * kGiB, 3 * kGiB};
              setrlimit(RLIMIT_AS, &limit);
              const auto automatic = MakeQuiet("backing=host,limit=16GiB");
              const auto paged = MakeQuiet("backing=host,limit=16GiB,growth=paged");
              return automatic->growth() == Growth::kRegions && automatic->Allocate(64 * kMiB).ok() &&
                     paged->Allocate(64 * kMiB).ok() &&
                     MessageOf(paged->Allocate(8 * kGiB)).find("(device_refused)") != std::string::npos;
            }),
            0);
}
#endif

}  // namespace
}  // namespace bfc
