// PyTorch's entry points, called in the orders that PyTorch calls them.
//
// In a program of its own: default allocators last as long as the process, so the fake cannot be reset under them.
#include <array>
#include <stdexcept>

#include "allocator/adapters/torch/entry_points.h"
#include "bfc/bfc.h"
#include "tests/cuda/gpu_test.h"
#include "tests/support/scratch_dir.h"

namespace bfc::gpu {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr uint64_t kLimit = 64 * kMiB;

bfc_stats StatsOf(int device = 0) {
  bfc_stats stats = {.struct_size = sizeof(stats)};
  EXPECT_EQ(bfc_get_stats(bfc_default_allocator(device), &stats), 0) << bfc_last_error();
  return stats;
}

class Torch : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    static const int result =
        bfc_configure_default_allocator(0, ("limit=64MiB,max_logs=0,max_dumps=100,dump_dir=" + Dumps().path()).c_str());
    ASSERT_EQ(result, 0) << bfc_last_error();
  }

  void SetUp() override { ASSERT_STREQ(fake_ != nullptr ? "fake" : "real", std::getenv("BFC_TEST_DRIVER")); }

  void TearDown() override {
    EXPECT_FALSE(gpu_.SawCorruption());
    EXPECT_TRUE(Eventually([] {
      bfc_torch_empty_cache();
      return StatsOf().pool_bytes == 0;
    }));
    if (fake_ != nullptr) {
      EXPECT_THAT(fake_->TakeViolations(), IsEmpty());
    }
  }

  // A tensor that has been written on its stream.
  Pattern Tensor(uint64_t bytes, CUstream stream) {
    const Pattern tensor{bfc_torch_allocate(bytes, 0, stream), bytes, ++value_};
    gpu_.Fill(stream, tensor);
    return tensor;
  }
  static void Drop(const Pattern& tensor, CUstream stream) { bfc_torch_free(tensor.block, tensor.bytes, 0, stream); }
  static const ScratchDir& Dumps() {
    static const ScratchDir folder;
    return folder;
  }

  fake::Control* const fake_ = FakeDriver();
  Gpu gpu_;
  uint32_t value_ = 0;
};
using FakeTorch = Torch;

TEST_F(Torch, NoBytesGiveNullAndNullIsFreed) {
  EXPECT_EQ(bfc_torch_allocate(0, 0, nullptr), nullptr);
  EXPECT_EQ(bfc_torch_allocate_segment(0, 0, nullptr), nullptr);
  bfc_torch_free(nullptr, 512, -1, nullptr);
  bfc_torch_record_stream(nullptr, nullptr);
}

TEST_F(Torch, AFreeComesFromAnyThreadWithAStaleSize) {
  CUstream stream = gpu_.NewStream();
  gpu_.Delay(stream);
  const Pattern first = Tensor(8 * kMiB, stream);
  gpu_.Check(stream, first);
  std::thread([&] { bfc_torch_free(first.block, 1, 0, stream); }).join();
  EXPECT_EQ(StatsOf().bytes_in_use, 0);

  const Pattern second = Tensor(8 * kMiB, stream);
  EXPECT_EQ(second.block, first.block) << "a stream reuses its own frees at once";
  Drop(second, stream);
}

TEST_F(Torch, RecordStreamHoldsABlockForItsOtherUser) {
  CUstream side = gpu_.NewStream();
  const Pattern shared = Tensor(40 * kMiB, nullptr);
  gpu_.Order(nullptr, side);
  gpu_.Delay(side);
  gpu_.Check(side, shared);
  bfc_torch_record_stream(shared.block, side);
  Drop(shared, nullptr);

  // The limit leaves no other place for it.
  Drop(Tensor(40 * kMiB, nullptr), nullptr);
  gpu_.Finish(nullptr);
}

TEST_F(Torch, RecordStreamIgnoresForeignMemory) {
  const Pattern tensor = Tensor(kMiB, nullptr);
  int foreign = 0;
  EXPECT_NO_THROW(bfc_torch_record_stream(&foreign, gpu_.NewStream()));
  EXPECT_NO_THROW(bfc_torch_record_stream(static_cast<char*>(tensor.block) + 512, gpu_.NewStream()));
  Drop(tensor, nullptr);
}

TEST_F(Torch, AFailureThrowsItsDiagnosis) {
  bfc_push_label("encoder");
  const Pattern held = Tensor(40 * kMiB, nullptr);
  bfc_pop_label();
  EXPECT_THAT([] { bfc_torch_allocate(40 * kMiB, 0, nullptr); },
              ThrowsMessage<std::runtime_error>(AllOf(StartsWith("CUDA out of memory. GPU_0_bfc"), HasSubstr("(full)"),
                                                      HasSubstr("\"encoder\""), HasSubstr("\nDump: "))));
  Drop(held, nullptr);
  Drop(Tensor(40 * kMiB, nullptr), nullptr);
}

TEST_F(Torch, ASegmentsFailureIsNullAndItsRetryIsNotDumpedAgain) {
  void* const small = bfc_torch_allocate(256, 0, nullptr);
  void* const segment = bfc_torch_allocate_segment(40 * kMiB, 0, nullptr);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(segment) % 512, 0);
  const size_t dumps = Dumps().Files().size();
  EXPECT_EQ(bfc_torch_allocate_segment(40 * kMiB, 0, nullptr), nullptr);
  EXPECT_EQ(Dumps().Files().size(), dumps + 1);
  EXPECT_EQ(bfc_torch_allocate_segment(40 * kMiB, 0, nullptr), nullptr);
  EXPECT_EQ(Dumps().Files().size(), dumps + 1);
  bfc_torch_free(small, 256, 0, nullptr);
  bfc_torch_free_segment(segment, 40 * kMiB, 0, nullptr);
  EXPECT_EQ(StatsOf().pool_bytes, 0);
}

TEST_F(Torch, OtherErrorsAreNotOutOfMemory) {
  for (auto* allocate : {bfc_torch_allocate, bfc_torch_allocate_segment}) {
    for (const int device : {-1, 100}) {
      EXPECT_THAT([&] { allocate(kMiB, device, nullptr); },
                  ThrowsMessage<std::runtime_error>(AllOf(HasSubstr("device"), Not(HasSubstr("out of memory")))));
    }
  }
  EXPECT_THAT([] { bfc_torch_set_memory_fraction(0.5, 0); }, ThrowsMessage<std::runtime_error>(HasSubstr("limit=")));
}

// As torch.cuda.graph does it: a warm-up, empty_cache, a capture on a side stream, and replays on the default one.
TEST_F(Torch, AGraphKeepsItsMemoryUntilItIsGone) {
  CUstream side = gpu_.NewStream();
  const Pattern garbage = Tensor(2 * kMiB, nullptr);
  Drop(Tensor(8 * kMiB, side), side);
  gpu_.Finish();
  bfc_torch_empty_cache();

  gpu_.BeginCapture(side);
  const Pattern scratch = Tensor(8 * kMiB, side), output = Tensor(8 * kMiB, side);
  gpu_.Check(side, scratch);
  Drop(scratch, side);
  std::thread([&] { Drop(garbage, nullptr); }).join();
  bfc_torch_empty_cache();
  EXPECT_THAT([&] { bfc_torch_allocate(kLimit - 12 * kMiB, 0, side); },
              ThrowsMessage<std::runtime_error>(HasSubstr("capture")));
  CUgraphExec graph = gpu_.EndCapture(side);

  Drop(output, side);
  bfc_torch_empty_cache();
  EXPECT_EQ(StatsOf().pending_bytes, 16 * kMiB);
  const Pattern later = Tensor(40 * kMiB, side);
  gpu_.Order(side, nullptr);
  gpu_.Call(gpu_.api().cuGraphLaunch, graph, nullptr);
  gpu_.Order(nullptr, side);
  gpu_.Check(side, later);
  Drop(later, side);
  gpu_.Call(gpu_.api().cuGraphExecDestroy, graph);
}

// Before the next test, in which device 1 gets a pool.
TEST_F(FakeTorch, APeerWithNoPoolCanReadASegment) {
  void* const segment = bfc_torch_allocate_segment(2 * kMiB, 0, nullptr);
  EXPECT_TRUE(fake_->CanAccess(1, reinterpret_cast<uint64_t>(segment)));
  bfc_torch_free_segment(segment, 2 * kMiB, 0, nullptr);
}

TEST_F(FakeTorch, EachDeviceHasItsPoolAndPeersCanReadIt) {
  CUstream side = gpu_.NewStream();
  std::array<void*, fake::kDevices> blocks;
  for (int device = 0; device < fake::kDevices; ++device) blocks[device] = bfc_torch_allocate(kMiB, device, nullptr);
  EXPECT_TRUE(fake_->CanAccess(1, reinterpret_cast<uint64_t>(blocks[0])));
  EXPECT_TRUE(fake_->CanAccess(0, reinterpret_cast<uint64_t>(blocks[1])));
  for (int device = 0; device < fake::kDevices; ++device) {
    const uint64_t events = fake_->Calls("cuEventRecord");
    bfc_torch_record_stream(blocks[device], side);
    bfc_torch_free(blocks[device], kMiB, device, nullptr);
    EXPECT_EQ(fake_->Calls("cuEventRecord"), events + 1) << "the pool that has the block must hear of the stream";
  }
  bfc_torch_empty_cache();
  for (int device = 0; device < fake::kDevices; ++device) EXPECT_EQ(StatsOf(device).pool_bytes, 0);
}

TEST_F(FakeTorch, ADriversErrorThrowsByNameEvenForASegment) {
  for (auto* allocate : {bfc_torch_allocate, bfc_torch_allocate_segment}) {
    fake_->FailCall(1, CUDA_ERROR_ILLEGAL_ADDRESS, "cuMemCreate");
    EXPECT_THAT([&] { allocate(kMiB, 0, nullptr); }, ThrowsMessage<std::runtime_error>(HasSubstr("ILLEGAL_ADDRESS")));
  }
}

}  // namespace
}  // namespace bfc::gpu
