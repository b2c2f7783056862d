// The allocator under a real training trace.
#include <vector>

#include "bench/load_workload.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

struct Recorder {
  void* Allocate(size_t bytes) { return addresses.emplace_back(allocator.Allocate(bytes).value_or(nullptr)); }
  void Free(void* block) { EXPECT_OK(allocator.Deallocate(block)); }

  BfcAllocator& allocator;
  std::vector<void*> addresses;
};

TEST(Paged, ARealTraceRepeatsExactlyAndNeedsNoCallsOnceWarm) {
  const Workload workload = Must(LoadWorkload("bench/traces/moe_train.csv.gz"));
  constexpr uint64_t kPeak = 748'682'240;
  std::vector<void*> slots(workload.size());
  for (const uint64_t percent : {104, 115}) {
    const auto allocator = MakeQuiet("backing=simulated,limit=" + std::to_string(kPeak * percent / 100));
    Recorder first{*allocator};
    Recorder second{*allocator};
    ASSERT_TRUE(RunWorkload(workload, first, slots.data()));
    EXPECT_EQ(allocator->GetStats().peak_bytes_in_use, kPeak);
    allocator->ClearStats();
    ASSERT_TRUE(RunWorkload(workload, second, slots.data()));
    EXPECT_TRUE(first.addresses == second.addresses);
    EXPECT_TRUE(percent == 104 || allocator->GetStats().num_backing_calls == 0);
  }
}

}  // namespace
}  // namespace bfc
