// The CUDA backing's pages on the drivers that are met in practice: those that refuse a kind of page
// or understate their free memory, and those under a library that exports the handles.
#include "allocator/platform/cuda/cuda_backing.h"
#include "bfc/allocator.h"
#include "tests/cuda/gpu_test.h"

namespace bfc::gpu {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Code = absl::StatusCode;

constexpr uint64_t kPage = fake::kGranularity;

// A reservation that is mapped from its start, and given back at the end.
class Arena {
 public:
  explicit Arena(uint64_t page_bytes = 0, std::shared_ptr<Backing> backing = nullptr)
      : backing_(backing != nullptr ? std::move(backing) : Must(MakeCudaBacking(BackingKind::kCuda, 0))),
        pages_(*Must(backing_->OpenVirtualMemory(page_bytes, kReserved))),
        base_(Must(pages_.Reserve(kReserved))) {}
  ~Arena() {
    if (mapped_ != 0) {
      EXPECT_EQ(pages_.Unmap({base_, mapped_}), absl::OkStatus());
    }
    pages_.ReleaseSpares();
    EXPECT_EQ(pages_.Unreserve({base_, kReserved}), absl::OkStatus());
  }

  absl::Status Grow(uint64_t bytes) {
    absl::Status status = pages_.Map({base_ + mapped_, bytes});
    if (status.ok()) mapped_ += bytes;
    return status;
  }
  absl::Status Shrink(uint64_t bytes) {
    absl::Status status = pages_.Unmap({base_ + mapped_ - bytes, bytes});
    if (status.ok()) mapped_ -= bytes;
    return status;
  }

  VirtualMemory& pages() const { return pages_; }
  void* last_byte() const { return reinterpret_cast<void*>(base_ + mapped_ - 1); }
  Pattern Whole(uint32_t value) const { return {reinterpret_cast<void*>(base_), mapped_, value}; }

 private:
  static constexpr uint64_t kReserved = 256 * kGiB;

  const std::shared_ptr<Backing> backing_;
  VirtualMemory& pages_;
  const uint64_t base_;
  uint64_t mapped_ = 0;
};

class FakePageProperties : public FakeGpuTest {
 protected:
  // What the arena's last page is ready for.
  std::string KindOf(const Arena& arena) const {
    const bool rdma = Must(gpu_->PageProperties(arena.last_byte())).allocFlags.gpuDirectRDMACapable != 0;
    const bool exportable = gpu_->Export(arena.last_byte()).ok();
    return rdma ? (exportable ? "both" : "rdma") : (exportable ? "export" : "neither");
  }
};

TEST_F(FakePageProperties, PagesAreReadyForAllThatTheDeviceOffers) {
  const std::pair<fake::Config, const char*> devices[] = {{{}, "both"},
                                                          {{.rdma = false}, "export"},
                                                          {{.exportable = false}, "rdma"},
                                                          {{.rdma = false, .exportable = false}, "neither"}};
  for (const auto& [config, kind] : devices) {
    fake_->Configure(config);
    Arena arena;
    EXPECT_EQ(CallsIn("cuMemCreate", [&] { Must(arena.Grow(kPage)); }), 1);
    EXPECT_EQ(KindOf(arena), kind);
  }
}

TEST_F(FakePageProperties, OnlyWhatIsRefusedIsGivenUpAndItIsNotAskedForAgain) {
  for (const char* function : {"cuMemGetAllocationGranularity", "cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    for (const CUresult error : {CUDA_ERROR_UNKNOWN, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_DEVICE,
                                 CUDA_ERROR_NOT_PERMITTED, CUDA_ERROR_NOT_SUPPORTED}) {
      const fake::Refusal refusal{function, error};
      const std::pair<fake::Config, const char*> drivers[] = {
          {{.refuse_rdma = refusal}, "export"},
          {{.refuse_exportable = refusal}, "rdma"},
          {{.refuse_rdma = refusal, .refuse_exportable = refusal}, "neither"}};
      for (const auto& [config, kind] : drivers) {
        SCOPED_TRACE(testing::Message() << function << " gives " << error << ", which leaves " << kind);
        fake_->Configure(config);
        Arena arena;
        ASSERT_EQ(arena.Grow(3 * kPage), absl::OkStatus());
        EXPECT_EQ(KindOf(arena), kind);
        EXPECT_EQ(fake_->Held().device_bytes, 3 * kPage);
        EXPECT_EQ(CallsIn("cuMemCreate", [&] { Must(arena.Grow(kPage)); }), 1);
        gpu_->Fill(nullptr, arena.Whole(7));
        gpu_->Check(nullptr, arena.Whole(7));
        EXPECT_FALSE(gpu_->SawCorruption());
      }
    }
  }
}

TEST_F(FakePageProperties, LackOfMemoryAndStickyErrorsAreNotRefusals) {
  for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    for (const int error : {2, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
      Arena arena;
      fake_->FailCall(1, static_cast<CUresult>(error), function);
      EXPECT_THAT(arena.Grow(kPage),
                  FailsWith(error == 2 ? Code::kResourceExhausted : Code::kInternal, std::to_string(error)));
      Must(arena.Grow(kPage));
      EXPECT_EQ(KindOf(arena), "both");
    }
  }
}

TEST_F(FakePageProperties, AnErrorThatEveryKindGetsGivesUpNothing) {
  Arena arena;
  fake_->SetStickyError(CUDA_ERROR_UNKNOWN);
  EXPECT_THAT(arena.Grow(kPage), FailsWith(Code::kInternal, "cuMemCreate failed with CUDA_ERROR_UNKNOWN"));
  fake_->SetStickyError(CUDA_SUCCESS);
  Must(arena.Grow(kPage));
  EXPECT_EQ(KindOf(arena), "both");
}

TEST_F(FakePageProperties, AKindThatHasWorkedIsKept) {
  Arena arena;
  Must(arena.Grow(kPage));
  fake_->FailCall(1, CUDA_ERROR_UNKNOWN, "cuMemCreate");
  EXPECT_THAT(arena.Grow(kPage), FailsWith(Code::kInternal, "(999)"));
  Must(arena.Grow(kPage));
  EXPECT_EQ(KindOf(arena), "both");
}

TEST_F(FakePageProperties, AFullDeviceThatRefusesAKindIsOutOfMemory) {
  fake_->Configure({.capacity = 2 * kPage, .refuse_rdma = {"cuMemCreate"}});
  Arena arena;
  EXPECT_THAT(arena.Grow(3 * kPage), FailsWith(Code::kResourceExhausted, "OUT_OF_MEMORY"));
  EXPECT_EQ(fake_->Held().device_bytes, 0);
  EXPECT_EQ(arena.Grow(2 * kPage), absl::OkStatus());
}

TEST_F(FakePageProperties, TheDefaultPageIsTheRecommendedGranularityWhereHandlesCanBeExported) {
  fake_->Configure({.recommended_granularity = 4 * kPage});
  EXPECT_EQ(Arena().pages().page_bytes(), 4 * kPage);
  EXPECT_EQ(Arena(kPage).pages().page_bytes(), kPage) << "the user's choice stands";
  fake_->Configure({.exportable = false, .recommended_granularity = 4 * kPage});
  EXPECT_EQ(Arena().pages().page_bytes(), kPage);
}

using SharedPages = GpuTest;

TEST_F(SharedPages, EveryPageOfABlockCanBeExported) {
  if (Must(gpu_->device().Attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) == 0) {
    GTEST_SKIP() << "the device exports no file descriptors";
  }
  for (const std::string page : {"", ",page=16MiB"}) {
    const auto pool = Must(BfcAllocator::Create("backing=cuda,growth=paged,limit=256MiB" + page));
    for (const uint64_t bytes : {uint64_t{256}, 40 * kMiB}) {
      char* const block = static_cast<char*>(Must(pool->Allocate(bytes)));
      for (uint64_t offset = 0; offset < bytes; offset += kPage) {
        EXPECT_EQ(Must(gpu_->PageProperties(block + offset)).requestedHandleTypes,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        EXPECT_GE(*Must(gpu_->Export(block + offset)), 0);
      }
      Must(pool->Deallocate(block));
    }
  }
}

using FakeSharedPages = FakeGpuTest;

TEST_F(FakeSharedPages, OtherMemoryCannotBeExported) {
  const auto regions = Must(BfcAllocator::Create("backing=cuda,growth=regions"));
  EXPECT_THAT(gpu_->Export(Must(regions->Allocate(kMiB))), FailsWith(Code::kInternal, "cuMemRetainAllocationHandle"));
  fake_->Configure({.refuse_exportable = {"cuMemCreate"}});
  const auto paged = Must(BfcAllocator::Create("backing=cuda,growth=paged"));
  void* const block = Must(paged->Allocate(kMiB));
  EXPECT_EQ(Must(gpu_->PageProperties(block)).requestedHandleTypes, CU_MEM_HANDLE_TYPE_NONE);
  EXPECT_THAT(gpu_->Export(block), FailsWith(Code::kInternal, "cuMemExportToShareableHandle"));
}

TEST_F(FakeSharedPages, ARetainedHandleKeepsItsMemory) {
  Arena arena;
  Must(arena.Grow(kPage));
  CUmemGenericAllocationHandle handle = 0;
  gpu_->Call(gpu_->api().cuMemRetainAllocationHandle, &handle, arena.last_byte());
  Must(arena.Shrink(kPage));
  arena.pages().ReleaseSpares();
  EXPECT_EQ(fake_->Held().device_bytes, kPage);
  gpu_->Call(gpu_->api().cuMemRelease, handle);
  EXPECT_EQ(fake_->Held().device_bytes, 0);
}

TEST_F(FakeSharedPages, TheFakeObjectsToUnmappingAnExportedPage) {
  Arena arena;
  Must(arena.Grow(2 * kPage));
  Descriptor descriptor = Must(gpu_->Export(arena.last_byte()));
  EXPECT_FALSE(arena.Shrink(2 * kPage).ok());
  EXPECT_THAT(fake_->TakeViolations(), ElementsAre(HasSubstr("exported")));
  descriptor.reset();
  EXPECT_EQ(arena.Shrink(2 * kPage), absl::OkStatus());
}

using TwoPageSizes = GpuTest;

TEST_F(TwoPageSizes, OneBackingServesBothIndependently) {
  const std::shared_ptr<Backing> backing = Must(MakeCudaBacking(BackingKind::kCuda, 0));
  Arena large(16 * kMiB, backing);
  Arena small(0, backing);
  EXPECT_EQ(large.pages().page_bytes(), 16 * kMiB);
  ASSERT_LE(small.pages().page_bytes(), 2 * kMiB);
  Must(large.Grow(32 * kMiB));
  // The spare that this leaves is of no use to the small pages.
  Must(large.Shrink(16 * kMiB));
  Must(small.Grow(4 * kMiB));
  gpu_->Fill(nullptr, large.Whole(1));
  gpu_->Fill(nullptr, small.Whole(2));
  large.pages().ReleaseSpares();
  gpu_->Check(nullptr, large.Whole(1));
  gpu_->Check(nullptr, small.Whole(2));
  EXPECT_FALSE(gpu_->SawCorruption());
}

using FakeRoom = FakeGpuTest;

TEST_F(FakeRoom, AMapThatRunsOutMapsNothing) {
  fake_->Configure({.capacity = 8 * kPage});
  Arena arena;
  Must(arena.Grow(2 * kPage));
  const fake::Resources before = fake_->Held();
  EXPECT_THAT(arena.Grow(7 * kPage), FailsWith(Code::kResourceExhausted, "cuMemCreate"));
  EXPECT_EQ(fake_->Held(), before);
  EXPECT_EQ(fake_->Calls("cuMemMap"), 2);
  EXPECT_EQ(fake_->Calls("cuMemUnmap") + fake_->Calls("cuMemGetInfo"), 0);
  EXPECT_EQ(arena.Grow(6 * kPage), absl::OkStatus());
}

TEST_F(FakeRoom, ALargeMapIsRefusedWithFewHandles) {
  Arena arena;
  EXPECT_THAT(arena.Grow(80 * kGiB + kPage), FailsWith(Code::kResourceExhausted, "cuMemCreate"));
  EXPECT_LT(fake_->Calls("cuMemCreate"), 80 * kGiB / kPage / 100);
  EXPECT_EQ(fake_->Held().device_bytes, 0);
  EXPECT_EQ(CallsIn("cuMemCreate", [&] { Must(arena.Grow(kGiB)); }), kGiB / kPage) << "no trial where there is room";
}

TEST_F(FakeRoom, MemoryThatTheDriverDoesNotReportCanBeMappedToTheLastPage) {
  constexpr uint64_t kCapacity = kGiB + 3 * kPage;
  fake_->Configure({.capacity = kCapacity, .refuse_rdma = {"cuMemCreate"}, .unreported_free_bytes = kGiB});
  EXPECT_EQ(gpu_->FreeBytes(), 3 * kPage);
  Arena arena;
  Must(arena.Grow(5 * kPage));
  EXPECT_EQ(gpu_->FreeBytes(), 0);
  // The spares count towards the next request.
  Must(arena.Shrink(5 * kPage));
  EXPECT_THAT(arena.Grow(kCapacity + kPage), FailsWith(Code::kResourceExhausted, "cuMemCreate"));
  EXPECT_EQ(arena.Grow(kCapacity), absl::OkStatus());
  EXPECT_EQ(fake_->Held().device_bytes, kCapacity);
}

}  // namespace
}  // namespace bfc::gpu
