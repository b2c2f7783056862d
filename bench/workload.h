// A trace reduced to what a timing loop needs, and that loop.
//
// Depends on the standard library alone, since the peer comparison is built against TensorFlow's abseil.
#ifndef BFC_BENCH_WORKLOAD_H_
#define BFC_BENCH_WORKLOAD_H_

#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace bfc {

struct Operation {
  uint64_t bytes = 0;  // 0 for a free.
  uint64_t slot = 0;   // Slots are reused, so that the loop's own table stays in cache.
};

// Ends with nothing live, so it can be repeated.
using Workload = std::vector<Operation>;

// Keeps about `live` blocks of up to `256 << doublings` bytes, replacing a random one at each step.
inline Workload Churn(uint64_t live, uint64_t seed, uint64_t doublings = 8) {
  std::mt19937_64 random(seed);
  const auto size = [&] { return 1 + random() % (uint64_t{256} << random() % (doublings + 1)); };
  Workload workload;
  for (uint64_t slot = 0; slot < live; ++slot) workload.push_back({size(), slot});
  for (uint64_t step = 0; step < 50'000 + 2 * live; ++step) {
    const uint64_t slot = random() % live;
    workload.insert(workload.end(), {{0, slot}, {size(), slot}});
  }
  for (uint64_t slot = 0; slot < live; ++slot) workload.push_back({0, slot});
  return workload;
}

// Returns false if an allocation failed.
template <typename Allocator>
bool RunWorkload(std::span<const Operation> workload, Allocator& allocator, void** slots) {
  for (const Operation& operation : workload) {
    if (operation.bytes == 0) {
      allocator.Free(slots[operation.slot]);
    } else if (void* block = allocator.Allocate(operation.bytes)) {
      slots[operation.slot] = block;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace bfc

#endif  // BFC_BENCH_WORKLOAD_H_
