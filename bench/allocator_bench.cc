// allocator_bench [BENCHMARK FLAGS] [TRACE...]: the allocator alone, through the C ABI, on simulated memory.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "bench/load_workload.h"
#include "benchmark/benchmark.h"
#include "bfc/bfc.h"

namespace bfc {
namespace {

void* const kStream = reinterpret_cast<void*>(0x10);

class Subject {
 public:
  explicit Subject(const std::string& options = "", void* stream = nullptr)
      : allocator_(bfc_create(("backing=simulated,dump_dir=,max_logs=0," + options).c_str())), stream_(stream) {
    if (allocator_ != nullptr) return;
    std::fprintf(stderr, "%s\n", bfc_last_error());
    std::exit(2);
  }
  ~Subject() { bfc_destroy(allocator_); }

  void* Allocate(size_t bytes) {
    return stream_ == nullptr ? bfc_allocate(allocator_, bytes, 256)
                              : bfc_allocate_async(allocator_, bytes, 256, stream_);
  }
  void Free(void* block) {
    stream_ == nullptr ? bfc_free(allocator_, block) : bfc_free_async(allocator_, block, stream_);
  }

  bfc_stats stats() {
    bfc_stats stats = {.struct_size = sizeof(stats)};
    bfc_get_stats(allocator_, &stats);
    return stats;
  }
  bfc_allocator* get() { return allocator_; }

 private:
  bfc_allocator* const allocator_;
  void* const stream_;
};

void CountCalls(benchmark::State& state, size_t per_iteration) {
  state.counters["per_call"] = benchmark::Counter(
      static_cast<double>(per_iteration),
      benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kAvgThreads | benchmark::Counter::kInvert);
}

void Repeat(benchmark::State& state, const Workload& workload, Subject& subject) {
  std::vector<void*> slots(workload.size());
  for (auto _ : state) {
    if (!RunWorkload(workload, subject, slots.data())) state.SkipWithError(bfc_last_error());
  }
  CountCalls(state, workload.size());
}

// Leaves every other one of `chunks` blocks free.
std::vector<void*> MakeHoles(Subject& subject, int64_t chunks) {
  std::vector<void*> blocks(chunks);
  for (void*& block : blocks) block = subject.Allocate(256);
  std::vector<void*> holes;
  for (int64_t i = 0; i < chunks; i += 2) holes.push_back(blocks[i]);
  std::shuffle(holes.begin(), holes.end(), std::mt19937_64(chunks));
  for (void* hole : holes) subject.Free(hole);
  return holes;
}

void Pair(benchmark::State& state, const char* options, void* stream) {
  Subject subject(options, stream);
  subject.Free(subject.Allocate(1 << 20));
  for (auto _ : state) subject.Free(subject.Allocate(4096));
}
BENCHMARK_CAPTURE(Pair, plain, "", nullptr);
BENCHMARK_CAPTURE(Pair, kept_stream, "keep_streams=true", kStream);
BENCHMARK_CAPTURE(Pair, fenced_stream, "", kStream);
BENCHMARK_CAPTURE(Pair, with_a_stack, "stacks=1", nullptr);

void RandomChurn(benchmark::State& state) {
  Subject subject;
  Repeat(state, Churn(state.range(0), 1), subject);
}
BENCHMARK(RandomChurn)->Arg(100)->Arg(10'000)->Arg(200'000)->Unit(benchmark::kMillisecond);

void EqualHoles(benchmark::State& state) {
  Subject subject;
  MakeHoles(subject, 2 * state.range(0));
  for (auto _ : state) subject.Free(subject.Allocate(256));
}
BENCHMARK(EqualHoles)->Arg(20'000)->Arg(200'000);

void Threads(benchmark::State& state) {
  static auto* const subject = new Subject;
  Repeat(state, Churn(100, state.thread_index()), *subject);
}
BENCHMARK(Threads)->ThreadRange(1, 8)->UseRealTime()->Unit(benchmark::kMillisecond);

// `stall_ms` is the longest that another thread waited during the median dump, which bounds how
// long the dump held the lock.
void Dump(benchmark::State& state) {
  using Clock = std::chrono::steady_clock;
  Subject subject;
  MakeHoles(subject, state.range(0));
  const std::string path = std::filesystem::temp_directory_path() / ("bfc-bench-" + std::to_string(getpid()) + ".pb");
  std::vector<double> stalls;
  for (auto _ : state) {
    std::atomic<bool> dumping = true;
    Clock::duration longest{0};
    std::thread other([&] {
      for (Clock::time_point last = Clock::now(); dumping;) {
        subject.Free(subject.Allocate(256));
        const Clock::time_point now = Clock::now();
        longest = std::max(longest, now - std::exchange(last, now));
      }
    });
    if (bfc_dump_memory_map(subject.get(), path.c_str()) != 0) state.SkipWithError(bfc_last_error());
    dumping = false;
    other.join();
    stalls.push_back(std::chrono::duration<double, std::milli>(longest).count());
  }
  std::filesystem::remove(path);
  std::sort(stalls.begin(), stalls.end());
  state.counters["stall_ms"] = stalls[stalls.size() / 2];
}
BENCHMARK(Dump)->Arg(1'000)->Arg(100'000)->UseRealTime()->Unit(benchmark::kMillisecond);

// Fills a pool with small blocks. `longest_ms` is the slowest call, each at its best of the
// iterations, since an interruption strikes a different call each time and growing a table does not.
void GrowingTables(benchmark::State& state) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::duration> times(state.range(0), Clock::duration::max());
  for (auto _ : state) {
    Subject subject("limit=80GiB");
    state.counters["empty_bytes"] = static_cast<double>(subject.stats().bookkeeping_bytes);
    for (Clock::duration& best : times) {
      const Clock::time_point start = Clock::now();
      subject.Allocate(256);
      best = std::min(best, Clock::now() - start);
    }
    state.counters["bytes_per_chunk"] = static_cast<double>(subject.stats().bookkeeping_bytes) / times.size();
  }
  state.counters["longest_ms"] =
      std::chrono::duration<double, std::milli>(*std::max_element(times.begin(), times.end())).count();
}
// Just past a doubling of both tables.
BENCHMARK(GrowingTables)->Arg(1'200'000)->Iterations(3)->Unit(benchmark::kMillisecond);

void FailureInAFullPool(benchmark::State& state) {
  Subject subject("limit=64MiB");
  while (subject.Allocate(256) != nullptr) {
  }
  for (auto _ : state) benchmark::DoNotOptimize(subject.Allocate(1 << 20));
}
BENCHMARK(FailureInAFullPool)->Unit(benchmark::kMicrosecond);

// Under a limit of 1.15 times the peak, with the calls to the backing in the first and in each later pass.
void Replay(benchmark::State& state, const Workload& workload, void* stream) {
  std::vector<void*> slots(workload.size());
  Subject boundless;
  RunWorkload(workload, boundless, slots.data());
  Subject subject("keep_streams=true,limit=" + std::to_string(boundless.stats().peak_bytes_in_use / 100 * 115), stream);
  RunWorkload(workload, subject, slots.data());
  state.counters["first_calls"] = static_cast<double>(subject.stats().num_backing_calls);
  bfc_clear_stats(subject.get());
  Repeat(state, workload, subject);
  state.counters["later_calls"] =
      benchmark::Counter(static_cast<double>(subject.stats().num_backing_calls), benchmark::Counter::kAvgIterations);
}

}  // namespace
}  // namespace bfc

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  for (int i = 1; i < argc; ++i) {
    const absl::StatusOr<bfc::Workload> workload = bfc::LoadWorkload(argv[i]);
    if (!workload.ok()) {
      std::fprintf(stderr, "%s\n", std::string(workload.status().message()).c_str());
      return 2;
    }
    const std::string name = std::filesystem::path(argv[i]).stem();
    benchmark::RegisterBenchmark(("Replay/" + name).c_str(), bfc::Replay, *workload, nullptr)
        ->Unit(benchmark::kMicrosecond);
    benchmark::RegisterBenchmark(("ReplayOnAStream/" + name).c_str(), bfc::Replay, *workload, bfc::kStream)
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
