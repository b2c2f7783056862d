// Chooses among several dumps: the one to show first, and the one that differs from the rest of a distributed job's.
#ifndef BFC_TOOLS_CLI_EXPLAIN_RANKS_H_
#define BFC_TOOLS_CLI_EXPLAIN_RANKS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tools/cli/explain/explanation.h"

namespace bfc {

struct OddOne {
  size_t index = 0;
  std::vector<std::string> reasons;  // Sentences, ready for a terminal.
};

std::optional<int64_t> RankOf(const Explanation& explanation);

// A first failure causes the later ones, but one with a verdict tells more than one without. With no failure
// at all, it is the one that uses the most memory. `dumps` is not empty.
size_t MostTelling(const std::vector<Explanation>& dumps);

// The odd one alone has its verdict or, failing that, differs from the median use by a tenth and by
// twice as much as any other. A rank with several dumps is judged by its first failure.
std::optional<OddOne> FindOddOne(const std::vector<Explanation>& dumps);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_RANKS_H_
