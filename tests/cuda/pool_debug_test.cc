// The option debug on memory that kernels write.
#include "tests/cuda/pool_test.h"

namespace bfc::gpu {
namespace {

class Debugging : public WithOptions<GpuTest> {
 protected:
  static Pattern WordAt(void* block, uint64_t offset) { return {static_cast<char*>(block) + offset, 4, 1}; }
};
INSTANTIATE_TEST_SUITE_P(, Debugging,
                         testing::Values("growth=paged", "growth=regions", "backing=managed", "backing=pinned"),
                         NameOfOptions);

TEST_P(Debugging, FindsAKernelsStrayWrites) {
  const Allocator allocator = Make("debug=true");
  CUstream stream = gpu_->NewStream();
  const ScopedLabel label("logits");
  void* block = Must(allocator->Allocate(1000, Stream(stream)));
  gpu_->Delay(stream);
  gpu_->Fill(stream, WordAt(block, 1000));
  EXPECT_THAT(allocator->Deallocate(block, Stream(stream)), FailsWith(Code::kDataLoss, "past the end, at byte 1000"));

  gpu_->Fill(stream, WordAt(block, 8));
  gpu_->Finish();
  EXPECT_THAT(allocator->Validate(), FailsWith(Code::kDataLoss, "\"logits\""));
}

TEST_P(Debugging, FillsOnlyAfterEveryStreamsWork) {
  const Allocator allocator = Make("debug=true");
  CUstream other = gpu_->NewStream();
  const Pattern pattern{Must(allocator->Allocate(4096)), 4096, 7, 256};
  Must(allocator->RecordStream(pattern.block, Stream(other)));
  gpu_->Delay(other);
  gpu_->Fill(other, pattern);
  gpu_->Check(other, pattern);
  Must(allocator->Deallocate(pattern.block));
  EXPECT_FALSE(gpu_->SawCorruption());
  EXPECT_EQ(allocator->Validate(), absl::OkStatus());
}

TEST_P(Debugging, LeavesCapturesAndGraphsAlone) {
  const Allocator allocator = Make("debug=true");
  CUstream stream = gpu_->NewStream(CU_STREAM_DEFAULT);
  void* earlier = Must(allocator->Allocate(1000));
  gpu_->BeginCapture(stream);
  const Pattern pattern{Must(allocator->Allocate(4096, Stream(stream))), 4096, 7, 256};
  gpu_->Fill(stream, pattern);
  Must(allocator->Deallocate(earlier));
  Must(allocator->Validate());
  CUgraphExec graph = gpu_->EndCapture(stream);

  Must(allocator->Deallocate(pattern.block));
  gpu_->Call(gpu_->api().cuGraphLaunch, graph, stream);
  gpu_->Finish();
  EXPECT_EQ(allocator->Validate(), absl::OkStatus());
  gpu_->Call(gpu_->api().cuGraphExecDestroy, graph);
}

}  // namespace
}  // namespace bfc::gpu
