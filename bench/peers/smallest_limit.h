// The search for the smallest limit under which a pool gets through a trace.
#ifndef BFC_BENCH_PEERS_SMALLEST_LIMIT_H_
#define BFC_BENCH_PEERS_SMALLEST_LIMIT_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>

#include "bench/peers/contestant.h"

namespace peers {

// The pool passed under the returned limit, and one step less either failed or is below the peak.
// A step is a device's page of 2 MiB, or about 1/4096 of the peak if that is more.
// Returns nothing if four times the peak fails.
//
// A pool can pass under one limit and fail under a larger one. So after bisecting, this also tries
// evenly spaced limits below the one found, and bisects again from the lowest that passes.
inline std::optional<uint64_t> SmallestLimit(uint64_t peak_bytes, const std::function<bool(uint64_t limit)>& passes) {
  constexpr uint64_t kScanned = 16;
  const uint64_t step_bytes = RoundUp(peak_bytes / 4096 + 1, 2 * kMiB);
  // The upper bound has 64 MiB added, since a pool's smallest segment can be larger than a tiny trace's peak.
  const uint64_t last = (4 * peak_bytes + 64 * kMiB) / step_bytes;
  const uint64_t first = RoundUp(peak_bytes, step_bytes) / step_bytes;

  // In steps. Every failure that is recorded below `best` is a lower bound for bisection.
  std::set<uint64_t> failed = {first - 1};
  uint64_t best = UINT64_MAX;
  const auto attempt = [&](uint64_t steps) {
    if (failed.contains(steps)) return;
    if (passes(steps * step_bytes)) {
      best = steps;
    } else {
      failed.insert(steps);
    }
  };
  const auto bisect = [&] {
    for (uint64_t below; (below = *std::prev(failed.lower_bound(best))) + 1 < best;) attempt((below + best) / 2);
  };

  for (uint64_t extra = 0; best == UINT64_MAX; extra = 2 * extra + 1) {
    if (failed.contains(last)) return std::nullopt;
    attempt(std::min(first + extra, last));
  }
  bisect();
  const uint64_t stride = (best - first) / kScanned + 1;
  for (uint64_t steps = first; steps < best; steps += stride) attempt(steps);
  bisect();
  return best * step_bytes;
}

}  // namespace peers

#endif  // BFC_BENCH_PEERS_SMALLEST_LIMIT_H_
