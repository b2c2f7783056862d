// compare LIBBFC PART WORKLOAD...: times bfc beside other allocators in one process.
//
// The contestants take turns, round by round, so that a drifting machine affects them alike. A
// ratio is the median of the rounds' ratios.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "bench/peers/contestants.h"
#include "bench/peers/measure.h"
#include "bench/workload.h"

namespace peers {
namespace {

struct Trace {
  std::string name;
  bfc::Workload workload;
  uint64_t pool_bytes = 0;  // Twice the peak.
};

Trace Load(const std::filesystem::path& path) {
  Trace trace = {path.filename(), bfc::Workload(std::filesystem::file_size(path) / sizeof(bfc::Operation))};
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(trace.workload.data()), trace.workload.size() * sizeof(bfc::Operation));
  std::vector<uint64_t> sizes(trace.workload.size());
  uint64_t live = 0;
  for (const bfc::Operation& operation : trace.workload) {
    live -= sizes[operation.slot];
    live += sizes[operation.slot] = (operation.bytes + kAlignment - 1) & ~(kAlignment - 1);
    trace.pool_bytes = std::max(trace.pool_bytes, 2 * live);
  }
  return trace;
}

using Row = std::vector<double>;

// Each column's median over the rounds.
Row Medians(int rounds, const std::function<Row()>& round) {
  std::vector<Row> rows(rounds);
  std::generate(rows.begin(), rows.end(), round);
  Row medians;
  for (size_t column = 0; column < rows.front().size(); ++column) {
    std::sort(rows.begin(), rows.end(), [column](const Row& a, const Row& b) { return a[column] < b[column]; });
    medians.push_back(rows[rows.size() / 2][column]);
  }
  return medians;
}

void PrintHeading(const std::string& title, const std::vector<const char*>& columns) {
  std::printf("\n%s\n%-22s", title.c_str(), "");
  for (const char* column : columns) std::printf(" %12s", column);
  std::printf("\n");
}

void PrintRow(const std::string& name, const Row& row) {
  std::printf("%-22s", name.c_str());
  for (const double value : row) std::printf(" %12.2f", value);
  std::printf("\n");
  std::fflush(stdout);
}

class Comparison {
 public:
  Comparison(std::string library, const std::vector<std::string>& paths) : library_(std::move(library)) {
    std::transform(paths.begin(), paths.end(), std::back_inserter(traces_), Load);
  }

  void Alone() const {
    PrintHeading("One thread. Targets: 4.5 x TF, 1.6 x VMA, and 2 x TF while tracing",
                 {"bfc, ns", "TF, ns", "x TF", "x VMA", "traced, x TF"});
    PrintTraces([this](const Trace& trace) {
      Bfc ours(library_, "backing=simulated");
      Bfc traced(library_, "backing=simulated", /*traced=*/true);
      TensorFlow tensorflow(trace.pool_bytes);
      Vma vma(trace.pool_bytes);
      return Medians(kRounds, [&]() -> Row {
        const double own = TimeAlone(trace.workload, ours);
        const double peer = TimeAlone(trace.workload, tensorflow);
        return {own, peer, peer / own, TimeAlone(trace.workload, vma) / own, peer / TimeAlone(trace.workload, traced)};
      });
    });
  }

  void Host() const {
    PrintHeading("Host memory, untouched", {"bfc, ns", "x glibc", "x jemalloc", "x mimalloc"});
    Malloc glibc("libc.so.6", "");
    Malloc jemalloc("libjemalloc.so.2", "");
    Malloc mimalloc("libmimalloc.so.2", "mi_");
    const auto measure = [&](const Trace& trace) {
      Bfc ours(library_, "backing=host,limit=" + std::to_string(trace.pool_bytes));
      return Medians(kRounds, [&]() -> Row {
        const double own = TimeAlone(trace.workload, ours);
        return {own, TimeAlone(trace.workload, glibc) / own, TimeAlone(trace.workload, jemalloc) / own,
                TimeAlone(trace.workload, mimalloc) / own};
      });
    };
    PrintTraces(measure);
    // What the others are made for.
    PrintRow("random, up to 1 KiB", measure({.workload = bfc::Churn(100, 1, 2), .pool_bytes = 64 << 20}));
  }

  void Threads(int threads, const char* target) const {
    constexpr int kCrowdRounds = 9;
    constexpr std::chrono::milliseconds kTurn(100);
    PrintHeading(std::to_string(threads) + " threads on one pool, and the least served one's share. Target: " + target,
                 {"bfc, ns", "TF, ns", "x TF", "bfc's least", "TF's least"});
    PrintTraces([&](const Trace& trace) {
      Bfc ours(library_, "backing=simulated");
      TensorFlow tensorflow(threads * trace.pool_bytes);
      Crowd our_crowd(trace.workload, ours, threads);
      Crowd their_crowd(trace.workload, tensorflow, threads);
      return Medians(kCrowdRounds, [&]() -> Row {
        const auto own = our_crowd.Time(kTurn);
        const auto peer = their_crowd.Time(kTurn);
        return {own.nanoseconds, peer.nanoseconds, peer.nanoseconds / own.nanoseconds, own.least_share,
                peer.least_share};
      });
    });
  }

  void Latency() const {
    constexpr size_t kCallsATurn = 20'000;
    PrintHeading("Nanoseconds in single calls over all traces, a reading of the clock included",
                 {"p50", "p99", "p99.99"});
    for (const int threads : {1, 2}) {
      std::vector<float> own;
      std::vector<float> peer;
      std::vector<float> clock;
      for (const Trace& trace : traces_) {
        Bfc ours(library_, "backing=simulated");
        TensorFlow tensorflow(threads * trace.pool_bytes);
        Nothing nothing;
        Crowd our_crowd(trace.workload, ours, threads);
        Crowd their_crowd(trace.workload, tensorflow, threads);
        Crowd idle_crowd(trace.workload, nothing, threads);
        for (int round = 0; round < kRounds; ++round) {
          our_crowd.SampleCalls(kCallsATurn, own);
          their_crowd.SampleCalls(kCallsATurn, peer);
          idle_crowd.SampleCalls(kCallsATurn, clock);
        }
      }
      const std::string crowd = threads == 1 ? ", 1 thread" : ", 2 threads";
      PrintRow("bfc" + crowd, Percentiles(own));
      PrintRow("TF" + crowd, Percentiles(peer));
      PrintRow("no call" + crowd, Percentiles(clock));
    }
  }

 private:
  static constexpr int kRounds = 31;

  static Row Percentiles(std::vector<float>& samples) {
    Row row;
    for (const double share : {0.5, 0.99, 0.9999}) {
      const auto place = samples.begin() + static_cast<ptrdiff_t>(share * samples.size());
      std::nth_element(samples.begin(), place, samples.end());
      row.push_back(*place);
    }
    return row;
  }

  void PrintTraces(const std::function<Row(const Trace&)>& measure) const {
    Row means;
    for (const Trace& trace : traces_) {
      const Row row = measure(trace);
      PrintRow(trace.name, row);
      means.resize(row.size(), 1);
      for (size_t i = 0; i < row.size(); ++i) means[i] *= std::pow(row[i], 1.0 / traces_.size());
    }
    PrintRow("geometric mean", means);
  }

  const std::string library_;
  std::vector<Trace> traces_;
};

}  // namespace
}  // namespace peers

int main(int argc, char** argv) {
  try {
    if (argc < 4) throw std::runtime_error("usage: compare LIBBFC all|alone|threads|latency|host WORKLOAD...");
    std::thread([] {}).join();  // Until a process has had a second thread, glibc's mutex skips its atomics.
    const peers::Comparison comparison(argv[1], {argv + 3, argv + argc});
    const auto wants = [part = std::string(argv[2])](const char* name) { return part == name || part == "all"; };
    if (wants("alone")) comparison.Alone();
    if (wants("threads")) comparison.Threads(2, "5 x TF");
    if (wants("threads")) comparison.Threads(8, "3 x TF");
    if (wants("latency")) comparison.Latency();
    if (wants("host")) comparison.Host();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "compare: %s\n", error.what());
    return 2;
  }
  return 0;
}
