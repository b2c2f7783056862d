// BfcAllocator under queued work. Kernels write and check patterns, so early reuse shows as corruption.
#include <algorithm>
#include <random>
#include <vector>

#include "tests/cuda/pool_test.h"

namespace bfc::gpu {
namespace {

using std::chrono::microseconds;

// Blocks are written on one stream, often read on another, and freed with that work still queued.
class Workload {
 public:
  // Every block starts on a multiple of the stride, so any two that overlap share a checked word.
  static constexpr uint64_t kStride = 256 * kKiB;

  Workload(const Gpu& gpu, BfcAllocator& allocator, std::vector<CUstream> streams, uint64_t seed)
      : gpu_(gpu), allocator_(allocator), streams_(std::move(streams)), random_(seed), next_value_(seed << 16) {}

  // The mistake that RecordStream exists to prevent.
  void HideReaders() { records_ = false; }

  uint64_t peak_bytes() const { return peak_bytes_; }

  // Returns how many requests failed.
  int Run(int steps, uint64_t peak_bytes) {
    int failures = 0;
    for (int step = 0; step < steps; ++step) {
      const uint64_t bytes = kStride * (1 + random_() % (random_() % 4 == 0 ? 32 : 6));
      while (live_bytes_ + bytes > peak_bytes || (!live_.empty() && random_() % 4 == 0)) FreeOne();
      CUstream stream = AnyStream();
      const absl::StatusOr<void*> block = allocator_.Allocate(bytes, Stream(stream), {.alignment = Alignment()});
      if (absl::IsResourceExhausted(block.status())) {
        ++failures;
        continue;
      }
      live_.push_back({{Must(block), bytes, ++next_value_, kStride}, stream});
      live_bytes_ += bytes;
      peak_bytes_ = std::max(peak_bytes_, live_bytes_);
      gpu_.Fill(stream, live_.back().pattern);
      const uint64_t progress = random_() % 5;
      if (FakeDriver() != nullptr) FakeDriver()->Advance(progress);
    }
    while (!live_.empty()) FreeOne();
    return failures;
  }

 private:
  struct Live {
    Pattern pattern;
    CUstream stream;
  };

  CUstream AnyStream() { return streams_[random_() % streams_.size()]; }
  // A region may start anywhere, and there only an aligned request keeps to the stride.
  uint64_t Alignment() const { return allocator_.growth() == Growth::kRegions ? kStride : kMinAlignment; }

  void FreeOne() {
    std::swap(live_[random_() % live_.size()], live_.back());
    const auto [pattern, stream] = live_.back();
    live_.pop_back();
    live_bytes_ -= pattern.bytes;
    if (CUstream reader = AnyStream(); reader != stream) {
      gpu_.Order(stream, reader);
      gpu_.Delay(reader, microseconds(200));
      gpu_.Check(reader, pattern);
      if (records_) Must(allocator_.RecordStream(pattern.block, Stream(reader)));
    }
    gpu_.Check(stream, pattern);
    Must(allocator_.Deallocate(pattern.block, Stream(stream)));
  }

  const Gpu& gpu_;
  BfcAllocator& allocator_;
  const std::vector<CUstream> streams_;
  std::mt19937_64 random_;
  uint32_t next_value_;
  bool records_ = true;
  std::vector<Live> live_;
  uint64_t live_bytes_ = 0;
  uint64_t peak_bytes_ = 0;
};

// At half the limit, only fragmentation can fail a request, and a paged pool has none to speak of.
int MostFailures(const BfcAllocator& allocator) { return allocator.growth() == Growth::kPaged ? 0 : 9; }

using Streams = WithOptions<GpuTest>;
INSTANTIATE_TEST_SUITE_P(, Streams,
                         testing::Values("growth=paged", "growth=regions", "growth=fixed",
                                         "growth=paged,keep_streams=true"),
                         NameOfOptions);

TEST_P(Streams, QueuedWorkIsNeverCorrupted) {
  const std::vector<CUstream> streams = {gpu_->NewStream(), gpu_->NewStream(), nullptr, CU_STREAM_PER_THREAD};
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    SCOPED_TRACE(seed);
    if (fake_ != nullptr) fake_->Configure({.seed = seed});
    const Allocator allocator = Make("limit=48MiB");
    if (seed % 2 == 0) Must(allocator->KeepStream(Stream(streams[0])));
    EXPECT_LE(Workload(*gpu_, *allocator, streams, seed).Run(100, 24 * kMiB), MostFailures(*allocator));
    Must(allocator->Validate());
    EXPECT_FALSE(gpu_->SawCorruption());
  }
}

TEST_P(Streams, ThreadsWithStreamsOfTheirOwnShareAPool) {
  const Allocator allocator = Make("limit=64MiB");
  std::vector<std::thread> threads;
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    // A thread's default stream dies with the thread, with frees still pending on it.
    threads.emplace_back([&, seed, stream = gpu_->NewStream()] {
      EXPECT_LE(Workload(*gpu_, *allocator, {stream, CU_STREAM_PER_THREAD}, seed).Run(100, 10 * kMiB),
                MostFailures(*allocator));
      Must(allocator->Trim());
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(allocator->Allocate(64 * kMiB).ok());
  EXPECT_FALSE(gpu_->SawCorruption());
}

TEST_P(Streams, ARequestIsOrderedAfterABusyReader) {
  const Allocator allocator = Make("limit=1GiB");
  CUstream owner = gpu_->NewStream();
  CUstream reader = gpu_->NewStream();
  const Pattern first{Must(allocator->Allocate(900 * kMiB, Stream(owner))), 900 * kMiB, 1};
  gpu_->Fill(owner, first);
  gpu_->Order(owner, reader);
  gpu_->Delay(reader);
  gpu_->Check(reader, first);
  Must(allocator->RecordStream(first.block, Stream(reader)));
  Must(allocator->Deallocate(first.block, Stream(owner)));

  gpu_->Fill(owner, {Must(allocator->Allocate(900 * kMiB, Stream(owner))), 900 * kMiB, 2});
  if (fake_ != nullptr) {
    EXPECT_EQ(fake_->Calls("cuEventSynchronize") + fake_->Calls("cuCtxSynchronize"), 0) << "the host need not block";
  }
  gpu_->Finish(owner);
  EXPECT_FALSE(gpu_->SawCorruption());
}

TEST_P(Streams, ARequestWithNoStreamWaitsOnTheHost) {
  const Allocator allocator = Make("limit=64MiB");
  CUstream busy = gpu_->NewStream();
  CUstream other = gpu_->NewStream();
  const Pattern first{Must(allocator->Allocate(64 * kMiB, Stream(busy))), 64 * kMiB, 1};
  gpu_->Delay(busy);
  gpu_->Fill(busy, first);
  Must(allocator->Deallocate(first.block, Stream(busy)));
  const Pattern second{Must(allocator->Allocate(64 * kMiB)), 64 * kMiB, 2};
  EXPECT_EQ(gpu_->Try(gpu_->api().cuStreamQuery, busy), CUDA_SUCCESS);
  gpu_->Fill(other, second);
  gpu_->Check(other, second);
  EXPECT_FALSE(gpu_->SawCorruption());
}

TEST_P(Streams, TheHostMayRunFarAhead) {
  BFC_NEEDS_FREE_BYTES(8 * kGiB);
  const Allocator allocator = Make("limit=8GiB,page=32MiB");
  CUstream owner = gpu_->NewStream();
  CUstream reader = gpu_->NewStream();
  for (uint32_t i = 1; i <= 100; ++i) {
    const Pattern pattern{Must(allocator->Allocate(256 * kMiB, Stream(owner))), 256 * kMiB, i, 16 * kMiB};
    gpu_->Fill(owner, pattern);
    gpu_->Order(owner, reader);
    gpu_->Delay(reader, microseconds(5000));
    gpu_->Check(reader, pattern);
    Must(allocator->RecordStream(pattern.block, Stream(reader)));
    Must(allocator->Deallocate(pattern.block, Stream(owner)));
    const Stats stats = allocator->GetStats();
    ASSERT_EQ(stats.bytes_in_use, 0);
    ASSERT_GE(stats.pending_bytes, 256 * kMiB);
    ASSERT_LE(stats.pending_bytes, stats.pool_bytes);
  }
  gpu_->Finish(owner);
  EXPECT_FALSE(gpu_->SawCorruption());
  Must(allocator->Trim());
  EXPECT_EQ(allocator->GetStats().pending_bytes, 0);
}

using DeadStreams = WithOptions<GpuTest>;
INSTANTIATE_TEST_SUITE_P(, DeadStreams, kEachGrowth, NameOfOptions);

TEST_P(DeadStreams, StrandNoMemoryAndAreNotTakenForTheirHeirs) {
  for (const bool kept : {false, true}) {
    const Allocator allocator = Make("limit=1GiB,page=32MiB");
    CUstream dead = gpu_->NewStream();
    if (kept) Must(allocator->KeepStream(Stream(dead)));
    const Pattern first{Must(allocator->Allocate(768 * kMiB, Stream(dead))), 768 * kMiB, 1};
    gpu_->Delay(dead);
    gpu_->Fill(dead, first);
    Must(allocator->Deallocate(first.block, Stream(dead)));
    if (kept) Must(allocator->ForgetStream(Stream(dead)));
    CUstream bystander = gpu_->NewStream();
    gpu_->DestroyStream(dead);
    const uint64_t held = allocator->GetStats().pool_bytes;

    // The first leaves the handle dead. On the fake, the second has the same handle.
    CUstream next = kept ? bystander : gpu_->NewStream();
    const Pattern second{Must(allocator->Allocate(768 * kMiB, Stream(next))), 768 * kMiB, 2};
    EXPECT_EQ(allocator->GetStats().pool_bytes, held);
    gpu_->Fill(next, second);
    gpu_->Finish(next);
    gpu_->Finish();
    gpu_->Check(next, second);
    EXPECT_FALSE(gpu_->SawCorruption());
  }
}

using CudaStreams = GpuTest;

TEST_F(CudaStreams, TenIdenticalRunsEndAlike) {
  const Allocator allocator = Make("limit=64MiB");
  const std::vector<CUstream> streams = {gpu_->NewStream(), gpu_->NewStream()};
  for (int run = 0; run < 10; ++run) {
    Workload workload(*gpu_, *allocator, streams, 7);
    EXPECT_EQ(workload.Run(80, 48 * kMiB), 0) << "run " << run;
    EXPECT_GE(workload.peak_bytes(), 46 * kMiB);
    EXPECT_FALSE(gpu_->SawCorruption());
    Must(allocator->Deallocate(Must(allocator->Allocate(64 * kMiB))));
  }
}

using FakeStreams = FakeGpuTest;

TEST_F(FakeStreams, HidingAReaderFromThePoolDoesCorrupt) {
  const Allocator allocator = Make("limit=48MiB,growth=fixed");
  Workload workload(*gpu_, *allocator, {gpu_->NewStream(), gpu_->NewStream()}, 1);
  workload.HideReaders();
  workload.Run(150, 24 * kMiB);
  EXPECT_TRUE(gpu_->SawCorruption());
}

TEST_F(FakeStreams, OnlyAStreamThatMayDieCostsAnEventPerFree) {
  const Allocator allocator = Make("limit=64MiB");
  CUstream kept = gpu_->NewStream();
  Must(allocator->KeepStream(Stream(kept)));
  const auto churn = [&](CUstream stream) {
    return CallsIn("cuEventRecord", [&] {
      for (int i = 0; i < 200; ++i) {
        Must(allocator->Deallocate(Must(allocator->Allocate(kMiB, Stream(stream))), Stream(stream)));
      }
    });
  };
  for (CUstream stream : {kept, CUstream{}, CU_STREAM_LEGACY}) {
    // The first request may mark the stream before it, to see whether its memory is free.
    EXPECT_LE(churn(stream), 2);
    EXPECT_EQ(churn(stream), 0);
  }
  EXPECT_GE(churn(gpu_->NewStream()), 200);
  EXPECT_LT(fake_->Calls("cuEventCreate"), 50) << "events are reused";
  EXPECT_EQ(fake_->Calls("cuEventSynchronize") + fake_->Calls("cuCtxSynchronize"), 0);
}

TEST_F(FakeStreams, NoPageIsUnmappedUnderQueuedWork) {
  CUstream stream = gpu_->NewStream();
  const std::function<void(Allocator&)> unmappers[] = {
      [](Allocator& allocator) { Must(allocator->Trim()); },
      [](Allocator& allocator) { allocator.reset(); },
      [&](Allocator& allocator) { Must(allocator->Allocate(48 * kMiB, Stream(stream))); },
  };
  for (const auto& unmap : unmappers) {
    Allocator allocator = Make("limit=64MiB");
    const Pattern pattern{Must(allocator->Allocate(32 * kMiB, Stream(stream))), 32 * kMiB, 1};
    Must(allocator->Allocate(kMiB));
    gpu_->Fill(stream, pattern);
    gpu_->Check(stream, pattern);
    Must(allocator->Deallocate(pattern.block, Stream(stream)));
    EXPECT_GT(CallsIn("cuMemUnmap", [&] { unmap(allocator); }), 0);
    EXPECT_FALSE(gpu_->SawCorruption());
  }
}

}  // namespace
}  // namespace bfc::gpu
