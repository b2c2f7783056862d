// Picks the cheapest set of items whose gains add up to a target. Neighbouring items may share part of their cost.
// For obstacles.h, an item is a page or region: its gain is its size, and its cost is the live bytes that touch it.
//
// This is a knapsack problem, so no method is both exact and fast on every input. The search is exact if it finishes
// within a fixed budget. Otherwise its result is no worse than the greedy choice, which always reaches the target, and
// which is itself the cheapest when all gains are equal and nothing is shared. It keeps no state between calls.
#ifndef BFC_TOOLS_CLI_ANALYSIS_CHEAPEST_COVER_H_
#define BFC_TOOLS_CLI_ANALYSIS_CHEAPEST_COVER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace bfc {

struct CoverItem {
  uint64_t gain = 0;
  uint64_t cost = 0;
  uint64_t shared_cost = 0;  // The part of `cost` that is already paid if the previous item is taken.
};

inline constexpr uint64_t kCoverSteps = uint64_t{1} << 23;

// Indexes into `items`, ascending, or nothing if all of them together gain less than `target`.
std::optional<std::vector<size_t>> CheapestCover(const std::vector<CoverItem>& items, uint64_t target,
                                                 uint64_t max_steps = kCoverSteps);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_ANALYSIS_CHEAPEST_COVER_H_
