// BfcAllocator on CUDA memory: growth, other users of the device, driver faults, several devices and fork.
#include <unistd.h>

#include <set>
#include <vector>

#include "tests/cuda/pool_test.h"
#include "tests/platform/backing_suite.h"

namespace bfc {
namespace {

std::vector<BackingCase> CudaCases() {
  std::vector<BackingCase> cases = {{"cuda_paged", "backing=cuda,growth=paged", false, gpu::RequireDriver}};
  for (const std::string backing : {"cuda", "pinned", "managed"}) {
    for (const char* growth : {"fixed", "regions"}) {
      cases.push_back(
          {backing + "_" + growth, "backing=" + backing + ",growth=" + growth, backing != "cuda", gpu::RequireDriver});
    }
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Cuda, BackingSuite, testing::ValuesIn(CudaCases()), NameOfCase);

// The suite's own fixture knows nothing of the fake.
class SuiteInspector : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.test_suite_name() != std::string("Cuda/BackingSuite") || gpu::FakeDriver() == nullptr) return;
    EXPECT_THAT(gpu::FakeDriver()->TakeViolations(), testing::IsEmpty());
    EXPECT_EQ(gpu::FakeDriver()->Held(), fake::Resources());
  }
};
const bool kInspecting = (testing::UnitTest::GetInstance()->listeners().Append(new SuiteInspector), true);

}  // namespace
}  // namespace bfc

namespace bfc::gpu {
namespace {

using testing::HasSubstr;

class SharedDevice : public WithOptions<GpuTest> {
 protected:
  // Makes the device one of this size. On a real one, an outsider takes the rest.
  bool ShrinkTo(uint64_t bytes) {
    if (fake_ != nullptr) {
      fake_->Configure({.capacity = bytes});
      return true;
    }
    const uint64_t free = gpu_->FreeBytes();
    return free > bytes + 2 * kMiB && gpu_->TakeOutside(AlignDown(free - bytes, 2 * kMiB));
  }
};
INSTANTIATE_TEST_SUITE_P(, SharedDevice, kGrowingPools, NameOfOptions);

TEST_P(SharedDevice, TrimLetsAnotherAllocatorHaveTheMemory) {
  if (!ShrinkTo(12 * kGiB)) GTEST_SKIP() << "the device is too small";
  const Allocator first = Make("name=first");
  const Allocator second = Make("name=second");
  std::vector<void*> blocks(9);
  for (void*& block : blocks) block = Must(first->Allocate(kGiB));
  for (void* block : blocks) Must(first->Deallocate(block));
  EXPECT_THAT(second->Allocate(4 * kGiB), FailsWith(Code::kResourceExhausted, "device_refused"));

  const uint64_t held = first->GetStats().pool_bytes;
  EXPECT_EQ(Must(first->Trim()), held);
  EXPECT_EQ(first->GetStats().pool_bytes, 0);
  EXPECT_TRUE(second->Allocate(4 * kGiB).ok());
  EXPECT_TRUE(first->Allocate(kGiB).ok());
}

TEST_P(SharedDevice, HeadroomIsLeftForOtherLibraries) {
  if (!ShrinkTo(8 * kGiB)) GTEST_SKIP() << "the device is too small";
  const Allocator allocator = Make("headroom=512MiB");
  while (allocator->Allocate(64 * kMiB).ok()) {
  }
  EXPECT_GT(allocator->GetStats().bytes_in_use, 7 * kGiB);
  EXPECT_TRUE(gpu_->TakeOutside(400 * kMiB));
}

TEST_P(SharedDevice, AnOutsiderIsBlamed) {
  if (!ShrinkTo(8 * kGiB)) GTEST_SKIP() << "the device is too small";
  ASSERT_TRUE(gpu_->TakeOutside(7 * kGiB));
  const Allocator allocator = Make("limit=6GiB");
  const absl::Status status = allocator->Allocate(2 * kGiB).status();
  EXPECT_THAT(status, FailsWith(Code::kResourceExhausted, "device_refused"));
  EXPECT_THAT(status.ToString(), HasSubstr(fake_ != nullptr ? "7 GiB is held outside" : "is held outside"));
  EXPECT_EQ(allocator->GetStats().pool_bytes, 0);
}

using CudaPool = GpuTest;

TEST_F(CudaPool, PinnedMemoryIsNotPadded) {
  constexpr uint64_t kBytes = 8 * kGiB + 100 * kMiB;
  const DeviceTotals host = Must(Must(MakeBacking({.backing = BackingKind::kPinned}))->Totals()).value();
  if (host.free_bytes < kBytes + kGiB) GTEST_SKIP() << "the host has too little free memory";
  const Allocator allocator = Make("backing=pinned,limit=9GiB");
  Must(allocator->Allocate(kBytes));
  EXPECT_LE(allocator->GetStats().pool_bytes, kBytes + 2 * kMiB);
}

TEST_F(CudaPool, PagesMoveAroundASurvivorThatKeepsItsContents) {
  const Allocator allocator = Make("limit=1GiB");
  ASSERT_EQ(allocator->growth(), Growth::kPaged);
  void* large = Must(allocator->Allocate(512 * kMiB));
  const Pattern survivor{Must(allocator->Allocate(256)), 256, 1, 4};
  gpu_->Fill(nullptr, survivor);
  Must(allocator->Deallocate(large));
  const Pattern larger{Must(allocator->Allocate(768 * kMiB)), 768 * kMiB, 2};
  gpu_->Fill(nullptr, larger);
  gpu_->Check(nullptr, larger);
  gpu_->Check(nullptr, survivor);
  EXPECT_FALSE(gpu_->SawCorruption());
  EXPECT_LE(allocator->GetStats().peak_pool_bytes, kGiB);
}

TEST_F(CudaPool, AForkedChildIsRefusedAndCallsNoDriver) {
  Allocator allocator = Make("limit=64MiB");
  CUstream stream = gpu_->NewStream();
  void* block = Must(allocator->Allocate(kMiB, Stream(stream)));
  Must(allocator->Deallocate(Must(allocator->Allocate(kMiB, Stream(stream))), Stream(stream)));
  const auto child = [&] {
    if (fake_ != nullptr) fake_->ForbidCalls();
    const auto refused = testing::Matches(FailsWith(Code::kFailedPrecondition, "fork"));
    bool good = refused(allocator->Allocate(kMiB).status()) && refused(allocator->Trim().status()) &&
                refused(allocator->Allocate(kMiB, Stream(stream)).status()) &&
                refused(BfcAllocator::Create("backing=cuda").status());
    good = good && allocator->Deallocate(block, Stream(stream)).ok() && allocator->RecordMemoryMap().chunk_size() > 0;
    allocator.reset();
    _exit(good ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(allocator->Allocate(32 * kMiB).ok());
}

using FakePool = FakeGpuTest;

TEST_F(FakePool, FallsBackWhenAddressSpaceIsRefused) {
  fake_->Configure({.largest_reservation = 4 * kGiB});
  for (const char* options : {"limit=80GiB", "growth=paged"}) {
    const Allocator allocator = Make(options);
    EXPECT_TRUE(allocator->Allocate(64 * kMiB).ok()) << options;
  }
  fake_->Configure({.virtual_memory = false});
  EXPECT_EQ(Make("limit=1GiB")->growth(), Growth::kRegions);
  EXPECT_THAT(BfcAllocator::Create("backing=cuda,growth=paged"), FailsWith(Code::kInvalidArgument, "cannot be paged"));
}

TEST_F(FakePool, AWarmPoolMakesNoCalls) {
  const Allocator allocator = Make("limit=1GiB");
  const auto step = [&] {
    std::vector<void*> blocks;
    for (uint64_t bytes = 1000; bytes < 200 * kMiB; bytes *= 3) blocks.push_back(Must(allocator->Allocate(bytes)));
    for (void* block : blocks) Must(allocator->Deallocate(block));
  };
  EXPECT_GT(CallsIn("", step), 0);
  EXPECT_EQ(CallsIn("", step), 0);
}

TEST_F(FakePool, EachDeviceHasItsOwnPoolAndTheCallersStaysCurrent) {
  Gpu second(1);
  CUstream stream = second.NewStream();
  const auto use_pools = [&](const cuda::Driver& driver) {
    CUcontext before = nullptr;
    CUcontext after = nullptr;
    Must(driver.cuCtxGetCurrent(&before));
    {
      const Allocator on_first = Make("device=0");
      const Allocator on_second = Make("device=1");
      Must(on_first->Allocate(4 * kMiB));
      void* block = Must(on_second->Allocate(6 * kMiB, Stream(stream)));
      EXPECT_EQ(gpu_->FreeBytes(), 80 * kGiB - 4 * kMiB);
      EXPECT_EQ(second.FreeBytes(), 80 * kGiB - 6 * kMiB);
      second.Fill(stream, {block, 6 * kMiB});
      Must(on_second->Deallocate(block, Stream(stream)));
      EXPECT_EQ(Must(on_second->Trim()), 6 * kMiB);
    }
    Must(driver.cuCtxGetCurrent(&after));
    EXPECT_EQ(after, before);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    Must(driver.cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    return absl::OkStatus();
  };
  Must(use_pools(gpu_->api()));
  for (const int current : {0, 2}) Must(Must(cuda::Device::Open(current)).Run(use_pools));
}

TEST_F(FakePool, APeersStreamHoldsBackReuse) {
  Gpu peer(1);
  CUstream theirs = peer.NewStream();
  CUstream ours = gpu_->NewStream();
  const Allocator allocator = Make("limit=64MiB");
  const Pattern first{Must(allocator->Allocate(64 * kMiB)), 64 * kMiB, 1};
  EXPECT_THAT(allocator->GrantPeerAccess(2), FailsWith(Code::kFailedPrecondition, "no peer access"));
  Must(allocator->GrantPeerAccess(1));
  peer.Fill(theirs, first);
  peer.Check(theirs, first);
  Must(allocator->Deallocate(first.block, Stream(theirs)));
  const Pattern second{Must(allocator->Allocate(64 * kMiB, Stream(ours))), 64 * kMiB, 2};
  gpu_->Fill(ours, second);
  gpu_->Finish(ours);
  gpu_->Check(ours, second);
  EXPECT_EQ(peer.Try(peer.api().cuStreamQuery, theirs), CUDA_SUCCESS);
  EXPECT_FALSE(peer.SawCorruption() || gpu_->SawCorruption());
}

using FakeFaults = WithOptions<FakeGpuTest>;
INSTANTIATE_TEST_SUITE_P(, FakeFaults, kGrowingPools, NameOfOptions);

TEST_P(FakeFaults, AStickyErrorIsReportedAsItself) {
  leaks_ = true;
  int reports = 0;
  Hooks hooks;
  hooks.on_out_of_memory = [&](const OutOfMemory&) { ++reports; };
  const Allocator allocator = Must(BfcAllocator::Create(std::string("backing=cuda,") + GetParam(), hooks));
  CUstream stream = gpu_->NewStream();
  void* block = Must(allocator->Allocate(kMiB));
  for (const int error : {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
    fake_->SetStickyError(static_cast<CUresult>(error));
    const auto names_it = FailsWith(Code::kInternal, "(" + std::to_string(error) + "): earlier work on the device");
    EXPECT_THAT(allocator->Allocate(kGiB), names_it);
    EXPECT_THAT(allocator->Deallocate(block, Stream(stream)), names_it);
  }
  fake_->SetStickyError(CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(allocator->Allocate(kGiB), FailsWith(Code::kInternal, "CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_EQ(reports, 0);
  EXPECT_EQ(allocator->RecordMemoryMap().stats().num_allocs(), 1);
  Must(allocator->Validate());
}

TEST_P(FakeFaults, AGrowthThatFailsAtAnyCallChangesNothing) {
  for (const CUresult error : {CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY}) {
    for (uint64_t n = 1;; ++n) {
      const Allocator allocator = Make("limit=64MiB");
      Must(allocator->Allocate(kMiB));
      const fake::Resources held = fake_->Held();
      const uint64_t pool_bytes = allocator->GetStats().pool_bytes;
      fake_->FailCall(n, error, "");
      const absl::Status status = allocator->Allocate(9 * kMiB).status();
      const std::string failed = fake_->StopFailing();
      if (failed.empty()) {
        EXPECT_GT(n, 4);
        break;
      }
      SCOPED_TRACE(failed);
      Must(allocator->Validate());
      // The pool may get round a lack of memory by asking again.
      if (status.ok() && error == CUDA_ERROR_OUT_OF_MEMORY) continue;
      EXPECT_THAT(status, FailsWith(error == CUDA_ERROR_UNKNOWN ? Code::kInternal : Code::kResourceExhausted, failed));
      EXPECT_EQ(fake_->Held(), held);
      EXPECT_EQ(allocator->GetStats().pool_bytes, pool_bytes);
      EXPECT_TRUE(allocator->Allocate(9 * kMiB).ok());
    }
  }
}

// Creation, growth, frees on two streams, a stolen block, moved pages and a trim.
TEST_P(FakeFaults, AFailureAtAnyCallOfALifeIsSurvived) {
  CUstream first = gpu_->NewStream();
  CUstream second = gpu_->NewStream();
  std::set<std::string> functions;
  // Any call may fail, and those that take memory may also run out of it.
  for (const char* only :
       {"", "cuMemAlloc", "cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuEventCreate"}) {
    const CUresult error = *only == '\0' ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY;
    for (uint64_t n = 1;; ++n) {
      std::string failed;
      fake_->FailCall(n, error, only);
      fake_->PauseFailing(true);
      // Only the allocator's calls count, not those that launch the test's kernels.
      const auto retrying = [&](const auto& step) {
        fake_->PauseFailing(false);
        auto result = step();
        const std::string hit = fake_->PauseFailing(true);
        if (hit.empty()) return Must(std::move(result));
        failed = hit;
        if (result.ok()) return Must(std::move(result));
        EXPECT_THAT(StatusOf(result).ToString(), HasSubstr(hit));
        return Must(step());
      };
      const std::string options = std::string("backing=cuda,dump_dir=,max_logs=0,limit=16MiB,") + GetParam();
      const Allocator allocator = retrying([&] { return BfcAllocator::Create(options); });
      uint32_t value = 0;
      const auto use = [&](uint64_t bytes, CUstream stream, CUstream reader) {
        void* block = retrying([&] { return allocator->Allocate(bytes, Stream(stream)); });
        const Pattern pattern{block, bytes, ++value};
        gpu_->Fill(stream, pattern);
        gpu_->Order(stream, reader);
        gpu_->Check(reader, pattern);
        retrying([&] { return allocator->RecordStream(block, Stream(reader)); });
        return block;
      };
      void* large = use(8 * kMiB, first, second);
      void* small = use(kMiB, second, second);
      retrying([&] { return allocator->Deallocate(large, Stream(first)); });
      void* larger = use(GetParam() == std::string("growth=paged") ? 12 * kMiB : 8 * kMiB, first, first);
      retrying([&] { return allocator->Deallocate(larger, Stream(first)); });
      retrying([&] { return allocator->Deallocate(small); });
      retrying([&] { return allocator->Trim(); });

      SCOPED_TRACE(testing::Message() << "call " << n << ", " << failed);
      Must(allocator->Validate());
      Must(allocator->Trim());
      EXPECT_EQ(fake_->Held().device_bytes, 0);
      EXPECT_FALSE(gpu_->SawCorruption());
      ASSERT_THAT(fake_->TakeViolations(), testing::IsEmpty());
      if (failed.empty()) break;
      functions.insert(failed);
    }
  }
  EXPECT_THAT(functions, testing::IsSupersetOf({"cuEventCreate", "cuEventRecord", "cuEventSynchronize"}));
}

using FakeCard = FakeGpuTest;

TEST_F(FakeCard, OnlyARefusalProvesThatThereIsNoRoom) {
  fake_->Configure({.capacity = 256 * kMiB, .unreported_free_bytes = 200 * kMiB});
  for (const std::string growth : {"growth=paged", "growth=regions"}) {
    const Allocator allocator = Make(growth + ",limit=1GiB");
    ASSERT_LT(gpu_->FreeBytes(), 64 * kMiB);
    Must(allocator->Allocate(200 * kMiB, Stream()));
    EXPECT_THAT(allocator->Allocate(100 * kMiB, Stream()), FailsWith(Code::kResourceExhausted, "device_refused"));
    Must(allocator->Allocate(56 * kMiB, Stream()));
  }
}

TEST_F(FakeCard, AFailingRequestAsksTheDeviceOnlyOnce) {
  fake_->Configure({.capacity = 64 * kMiB});
  const Allocator allocator = Make("growth=paged,limit=1GiB");
  const auto before = fake_->Calls("cuMemCreate");
  EXPECT_FALSE(allocator->Allocate(100 * kMiB, Stream()).ok());
  EXPECT_EQ(fake_->Calls("cuMemCreate") - before, 32 + 1);
}

// The fake reports it if a page is unmapped while it is exported.
TEST_F(FakeCard, PinnedPagesStayUnderTheirExport) {
  const Allocator allocator = Make("growth=paged,limit=64MiB");
  void* const block = Must(allocator->Allocate(2 * kMiB, Stream()));
  Must(allocator->Allocate(2 * kMiB, Stream()));
  Must(allocator->PinPages(block));
  {
    const auto exported = Must(gpu_->Export(block));
    Must(allocator->Deallocate(block, Stream()));
    EXPECT_FALSE(allocator->Allocate(62 * kMiB, Stream()).ok());
    EXPECT_EQ(Must(allocator->Trim()), 0);
    EXPECT_THAT(fake_->TakeViolations(), testing::IsEmpty());
  }
  Must(allocator->UnpinPages(block));
  Must(allocator->Allocate(62 * kMiB, Stream()));
}

TEST_F(FakeCard, LargePagesTakeFewerHandlesAndSmallBlocksKeepSmallOnes) {
  const Allocator allocator = Make("growth=paged,page=16MiB,limit=1GiB");
  Must(allocator->Allocate(256, Stream()));
  EXPECT_EQ(fake_->Held().device_bytes, 2 * kMiB);
  const auto before = fake_->Calls("cuMemCreate");
  Must(allocator->Allocate(64 * kMiB, Stream()));
  EXPECT_EQ(fake_->Calls("cuMemCreate") - before, 4);
}

}  // namespace
}  // namespace bfc::gpu
