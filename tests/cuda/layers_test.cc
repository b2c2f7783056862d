// The CUDA backings and timeline by themselves, with no pool above them.
#include <set>

#include "allocator/platform/cuda/cuda_backing.h"
#include "allocator/platform/cuda/cuda_timeline.h"
#include "tests/cuda/gpu_test.h"

namespace bfc::gpu {
namespace {

using Code = absl::StatusCode;
using Kind = Timeline::HandleKind;

constexpr uint64_t kPage = fake::kGranularity;

std::shared_ptr<Backing> NewBacking(BackingKind kind = BackingKind::kCuda) { return Must(MakeCudaBacking(kind, 0)); }
Pattern Over(AddressRange range, uint32_t value) {
  return {reinterpret_cast<void*>(range.address), range.bytes, value};
}

using CudaBacking = GpuTest;

TEST_F(CudaBacking, KernelsCanUseEachKind) {
  for (const BackingKind kind : {BackingKind::kCuda, BackingKind::kPinned, BackingKind::kManaged}) {
    const std::shared_ptr<Backing> backing = NewBacking(kind);
    const AddressRange region{Must(backing->Acquire(4 * kMiB)), 4 * kMiB};
    EXPECT_EQ(region.address % backing->alignment(), 0);
    gpu_->Fill(nullptr, Over(region, 7));
    gpu_->Check(nullptr, Over(region, 7));
    EXPECT_FALSE(gpu_->SawCorruption());
    if (kind != BackingKind::kCuda) {
      EXPECT_EQ(*reinterpret_cast<uint32_t*>(region.address + 3 * kMiB), 7);
      EXPECT_EQ(Must(backing->OpenVirtualMemory(0, kGiB)), nullptr);
    }
    const DeviceTotals totals = Must(backing->Totals()).value();
    EXPECT_GT(totals.free_bytes, 0);
    EXPECT_LE(totals.free_bytes, totals.total_bytes);
    EXPECT_TRUE(kind == BackingKind::kManaged || !totals.overcommits);
    Must(backing->Release(region));
  }
}

TEST_F(CudaBacking, DescribesItsDevice) {
  const std::vector<DeviceProperty> properties = NewBacking()->Properties();
  ASSERT_EQ(properties.size(), 4);
  EXPECT_NE(std::get<std::string>(properties[0].value), "");
  EXPECT_EQ(properties[1].name, "core_count");
  EXPECT_GT(std::get<int64_t>(properties[1].value), 0);
}

TEST_F(CudaBacking, BadRequestsAreExplained) {
  EXPECT_THAT(MakeCudaBacking(BackingKind::kCuda, 99), FailsWith(Code::kInvalidArgument, "no CUDA device 99"));
  EXPECT_THAT(MakeCudaTimeline(-1), FailsWith(Code::kInvalidArgument, "no CUDA device -1"));
  EXPECT_THAT(MakeCudaBacking(BackingKind::kHost, 0), FailsWith(Code::kInvalidArgument, "pinned"));
  EXPECT_THAT(NewBacking()->Acquire(64 * kTiB), FailsWith(Code::kResourceExhausted, "CUDA_ERROR_OUT_OF_MEMORY"));
}

using FakeBacking = FakeGpuTest;

TEST_F(FakeBacking, FollowsWhatTheDeviceSupports) {
  EXPECT_TRUE(Must(NewBacking(BackingKind::kManaged)->Totals())->overcommits);
  EXPECT_EQ(Must(NewBacking()->OpenVirtualMemory(4096, kGiB))->page_bytes(), kPage) << "the smallest page";
  fake_->Configure({.virtual_memory = false, .managed_memory = false});
  EXPECT_EQ(Must(NewBacking()->OpenVirtualMemory(0, kGiB)), nullptr);
  EXPECT_THAT(MakeCudaBacking(BackingKind::kManaged, 0), FailsWith(Code::kFailedPrecondition, "no managed memory"));
}

TEST_F(FakeBacking, LargerPagesTakeFewerHandles) {
  fake_->Configure({.rdma = false});
  const std::shared_ptr<Backing> backing = NewBacking();
  VirtualMemory& pages = *Must(backing->OpenVirtualMemory(32 * kMiB, kGiB));
  const AddressRange range{Must(pages.Reserve(64 * kMiB)), 64 * kMiB};
  EXPECT_EQ(range.address % (32 * kMiB), 0);
  EXPECT_EQ(CallsIn("cuMemCreate", [&] { Must(pages.Map(range)); }), 2);
  Must(pages.Unmap(range));
  Must(pages.Unreserve(range));
}

class FakePages : public FakeGpuTest {
 protected:
  void SetUp() override {
    FakeGpuTest::SetUp();
    if (gpu_ == nullptr) return;
    backing_ = NewBacking();
    pages_ = Must(backing_->OpenVirtualMemory(0, kGiB));
    base_ = Must(pages_->Reserve(16 * kPage));
  }
  void TearDown() override {
    if (pages_ != nullptr) Must(pages_->Unreserve(Pages(0, 16)));
    backing_.reset();
    FakeGpuTest::TearDown();
  }
  AddressRange Pages(uint64_t first, uint64_t count) const { return {base_ + first * kPage, count * kPage}; }

  std::shared_ptr<Backing> backing_;
  VirtualMemory* pages_ = nullptr;
  uint64_t base_ = 0;
};

TEST_F(FakePages, RangesAreBatchedAndSparesReused) {
  Must(pages_->Map(Pages(0, 6)));
  Must(pages_->Unmap(Pages(2, 4)));
  Must(pages_->Map(Pages(8, 3)));
  EXPECT_EQ(fake_->Calls("cuMemCreate"), 6);
  EXPECT_EQ(fake_->Calls("cuMemSetAccess"), 2);
  EXPECT_EQ(fake_->Calls("cuMemUnmap"), 1);
  EXPECT_TRUE(fake_->CanAccess(0, Pages(10, 1).address));
  pages_->ReleaseSpares();
  EXPECT_EQ(fake_->Held().device_bytes, 5 * kPage);
  EXPECT_THAT(pages_->Unmap(Pages(0, 3)), FailsWith(Code::kInvalidArgument, "mapped pages"));
  Must(pages_->Unmap(Pages(0, 2)));
  Must(pages_->Unmap(Pages(8, 3)));
}

TEST_F(FakePages, AMapThatFailsAtAnyCallChangesNothing) {
  Must(pages_->Map(Pages(0, 2)));
  Must(pages_->Unmap(Pages(0, 2)));
  const fake::Resources before = fake_->Held();
  uint64_t n = 1;
  for (;; ++n) {
    fake_->FailCall(n, CUDA_ERROR_OUT_OF_MEMORY, "");
    const absl::Status status = pages_->Map(Pages(4, 5));
    const std::string failed = fake_->StopFailing();
    if (failed.empty()) break;
    EXPECT_THAT(status, FailsWith(Code::kResourceExhausted, failed));
    EXPECT_EQ(fake_->Held(), before) << failed;
  }
  EXPECT_GT(n, 3 + 5 + 1) << "each create, map and set-access";
  Must(pages_->Unmap(Pages(4, 5)));
}

TEST_F(FakePages, AFailedUnmapOrReleaseCanBeRepeated) {
  Must(pages_->Map(Pages(0, 3)));
  fake_->FailCall(1, CUDA_ERROR_UNKNOWN, "cuMemUnmap");
  EXPECT_FALSE(pages_->Unmap(Pages(0, 3)).ok());
  Must(pages_->Unmap(Pages(0, 3)));
  fake_->FailCall(2, CUDA_ERROR_UNKNOWN, "cuMemRelease");
  pages_->ReleaseSpares();
  EXPECT_EQ(fake_->Held().device_bytes, 2 * kPage);
  pages_->ReleaseSpares();
  EXPECT_EQ(fake_->Held().device_bytes, 0);
}

TEST_F(FakePages, APeerGetsEveryPageOrNone) {
  const AddressRange next{Must(pages_->Reserve(kPage)), kPage};
  ASSERT_EQ(next.address, Pages(16, 0).address);
  const AddressRange runs[] = {Pages(0, 2), Pages(14, 2), next};
  for (const AddressRange run : runs) Must(pages_->Map(run));
  EXPECT_THAT(pages_->GrantAccess(2), FailsWith(Code::kFailedPrecondition, "no peer access"));
  EXPECT_THAT(pages_->GrantAccess(9), FailsWith(Code::kInvalidArgument, "no CUDA device 9"));

  for (uint64_t n = 1; n <= 4; ++n) {
    fake_->FailCall(n, CUDA_ERROR_OUT_OF_MEMORY, "cuMemSetAccess");
    const bool granted = pages_->GrantAccess(1).ok();
    fake_->StopFailing();
    EXPECT_EQ(granted, n == 4);
    Must(pages_->Map(Pages(6, 1)));
    EXPECT_EQ(fake_->CanAccess(1, Pages(6, 1).address), granted);
    Must(pages_->Unmap(Pages(6, 1)));
    for (const AddressRange run : runs) {
      EXPECT_EQ(fake_->CanAccess(1, run.end() - 1), granted);
      EXPECT_TRUE(fake_->CanAccess(0, run.address));
    }
  }
  EXPECT_EQ(CallsIn("", [&] { Must(pages_->GrantAccess(1)), Must(pages_->GrantAccess(0)); }), 0);
  for (const AddressRange run : runs) Must(pages_->Unmap(run));
  Must(pages_->Unreserve(next));
}

using CudaTimeline = GpuTest;

TEST_F(CudaTimeline, TellsStreamsApart) {
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  const Stream per_thread(CU_STREAM_PER_THREAD);
  EXPECT_EQ(timeline->KindOf(Stream()), Kind::kPermanent);
  EXPECT_EQ(timeline->KindOf(Stream(CU_STREAM_LEGACY)), Kind::kPermanent);
  EXPECT_EQ(timeline->KindOf(per_thread), Kind::kPerThread);
  EXPECT_EQ(Must(timeline->StreamId(Stream())), Must(timeline->StreamId(Stream(CU_STREAM_LEGACY))));

  std::set<uint64_t> ids = {Must(timeline->StreamId(Stream())), Must(timeline->StreamId(per_thread))};
  std::thread([&] { ids.insert(Must(timeline->StreamId(per_thread))); }).join();
  for (int i = 0; i < 2; ++i) {
    CUstream stream = gpu_->NewStream();
    EXPECT_EQ(timeline->KindOf(Stream(stream)), Kind::kOrdinary);
    ids.insert(Must(timeline->StreamId(Stream(stream))));
    gpu_->DestroyStream(stream);
  }
  EXPECT_EQ(ids.size(), 5);
}

TEST_F(CudaTimeline, FollowsACaptureWhoseStreamIsDestroyed) {
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  CUstream stream = gpu_->NewStream();
  EXPECT_EQ(Must(timeline->CaptureId(Stream(stream))), 0);
  EXPECT_THAT(timeline->Follow(Stream(stream)), FailsWith(Code::kFailedPrecondition, "not in a valid graph capture"));
  gpu_->BeginCapture(stream);
  EXPECT_NE(Must(timeline->CaptureId(Stream(stream))), 0);
  const std::unique_ptr<Capture> capture = Must(timeline->Follow(Stream(stream)));
  gpu_->Delay(stream);
  EXPECT_TRUE(capture->IsOpen());
  CUgraphExec graph = gpu_->EndCapture(stream);
  gpu_->DestroyStream(stream);
  EXPECT_FALSE(capture->IsOpen());

  gpu_->Call(gpu_->api().cuGraphLaunch, graph, nullptr);
  gpu_->Finish();
  EXPECT_FALSE(capture->IsGone());
  gpu_->Call(gpu_->api().cuGraphExecDestroy, graph);
  EXPECT_TRUE(Eventually([&] { return capture->IsGone(); }));
}

TEST_F(CudaTimeline, KeepsTrackOfAnInvalidatedCapture) {
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  CUstream stream = gpu_->NewStream();
  gpu_->BeginCapture(stream);
  const uint64_t id = Must(timeline->CaptureId(Stream(stream)));
  const std::unique_ptr<Capture> capture = Must(timeline->Follow(Stream(stream)));
  gpu_->SpoilCapture(stream);
  EXPECT_EQ(Must(timeline->CaptureId(Stream(stream))), id);
  EXPECT_TRUE(capture->IsOpen());
  gpu_->EndSpoiledCapture(stream);
  EXPECT_FALSE(capture->IsOpen());
  EXPECT_TRUE(Eventually([&] { return capture->IsGone(); }));
}

TEST_F(CudaTimeline, RefusesWhatWouldSpoilACapture) {
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  CUstream blocking = gpu_->NewStream(CU_STREAM_DEFAULT);
  const Timeline::Fence fence = Must(timeline->Record(Stream(blocking), 0));
  gpu_->BeginCapture(blocking);
  gpu_->Delay(blocking);
  for (const Stream stream : {Stream(blocking), Stream()}) {
    EXPECT_THAT(timeline->Record(stream, 0), FailsWith(Code::kFailedPrecondition, "being captured"));
    EXPECT_THAT(timeline->Wait(stream, fence), FailsWith(Code::kFailedPrecondition, "being captured"));
  }
  EXPECT_EQ(Must(timeline->CaptureId(Stream())), 0);
  EXPECT_TRUE(timeline->StreamId(Stream()).ok());
  Must(timeline->Block(fence));
  EXPECT_TRUE(Must(timeline->HasPassed(fence)));
  gpu_->Call(gpu_->api().cuGraphExecDestroy, gpu_->EndCapture(blocking));
}

using FakeTimeline = FakeGpuTest;

TEST_F(FakeTimeline, FencesOrderWorkAndEventsArePooled) {
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  CUstream first = gpu_->NewStream();
  CUstream second = gpu_->NewStream();
  for (int i = 0; i < 10; ++i) {
    gpu_->Delay(first);
    const Timeline::Fence fence = Must(timeline->Record(Stream(first), 0));
    Must(timeline->Wait(Stream(second), fence));
    EXPECT_FALSE(Must(timeline->HasPassed(fence)));
    gpu_->Finish(second);
    EXPECT_TRUE(Must(timeline->HasPassed(fence)));
    EXPECT_EQ(Must(timeline->Record(Stream(first), fence)), fence);
    EXPECT_FALSE(Must(timeline->HasPassed(fence)));
    timeline->Discard(fence);
  }
  EXPECT_EQ(fake_->Calls("cuEventCreate"), 1);
}

TEST_F(FakeTimeline, AStreamOfAnotherDeviceWorks) {
  Gpu other(1);
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  CUstream stream = other.NewStream();
  other.Delay(stream);
  const Timeline::Fence fence = Must(timeline->Record(Stream(stream), Must(timeline->Record(Stream(), 0))));
  EXPECT_FALSE(Must(timeline->HasPassed(fence)));
  Must(timeline->BlockOnAll());
  EXPECT_TRUE(Must(timeline->HasPassed(fence)));
}

TEST_F(FakeTimeline, AStreamOfAContextThatIsNotPrimaryIsRefused) {
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  const Api& api = gpu_->api();
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  Must(api.cuCtxCreate(&context, 0, 0));
  Must(api.cuStreamCreate(&stream, 0));
  EXPECT_THAT(timeline->StreamId(Stream(stream)), FailsWith(Code::kInvalidArgument, "primary context"));
  EXPECT_THAT(timeline->Record(Stream(stream), 0), FailsWith(Code::kInvalidArgument, "primary context"));
  Must(api.cuStreamDestroy(stream));
  Must(api.cuCtxPopCurrent(&context));
}

TEST_F(FakeTimeline, FollowingThatFailsAtAnyCallLeavesTheCaptureValid) {
  const std::shared_ptr<Timeline> timeline = Must(MakeCudaTimeline(0));
  CUstream stream = gpu_->NewStream();
  for (uint64_t n = 1;; ++n) {
    gpu_->BeginCapture(stream);
    gpu_->Delay(stream);
    fake_->FailCall(n, CUDA_ERROR_UNKNOWN, "");
    const absl::Status status = timeline->Follow(Stream(stream)).status();
    const std::string failed = fake_->StopFailing();
    gpu_->Call(gpu_->api().cuGraphExecDestroy, gpu_->EndCapture(stream));
    EXPECT_EQ(fake_->Held().user_objects, 0);
    // The last call that Follow depends on has been passed.
    if (status.ok() && failed == "cuEventDestroy") break;
    ASSERT_THAT(status, FailsWith(Code::kInternal, failed));
  }
  leaks_ = true;
}

}  // namespace
}  // namespace bfc::gpu
