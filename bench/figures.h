// For benchmarks that take their own times, and that hold a figure against a target.
#ifndef BFC_BENCH_FIGURES_H_
#define BFC_BENCH_FIGURES_H_

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"

namespace bfc {

template <typename Action>
double SecondsFor(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// A missed target shows in the benchmark's label, and fails nothing.
inline void ReportAtMost(benchmark::State& state, const std::string& counter, double figure, double target) {
  state.counters[counter] = figure;
  state.SetLabel(absl::StrCat("target ", figure <= target ? "met" : "missed", ": ", counter, " at most ", target));
}

}  // namespace bfc

#endif  // BFC_BENCH_FIGURES_H_
