// Chooses among several dumps: which to show first, and which rank of a distributed job is the outlier.
//
// The command's output calls the outlier "the odd one". There is no state here.
#ifndef BFC_TOOLS_CLI_EXPLAIN_RANKS_H_
#define BFC_TOOLS_CLI_EXPLAIN_RANKS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tools/cli/explain/explanation.h"

namespace bfc {

struct Outlier {
  size_t index = 0;                  // Into the dumps that were compared.
  std::vector<std::string> reasons;  // Sentences, ready for a terminal.
};

std::optional<int64_t> RankOf(const Explanation& explanation);

// The index of the dump to show first. That is the first failure with a verdict, since later failures tend to follow
// from it; or else the first failure without one; or else the dump that uses the most memory. `dumps` must not be
// empty.
size_t MostRelevantDump(const std::vector<Explanation>& dumps);

// A rank is the outlier if all the others share a verdict that it does not have. Failing that, it is the outlier if its
// memory in use differs from the median by at least a tenth, and by at least twice as much as any other rank's does.
// A rank with several dumps is represented by its first failure.
std::optional<Outlier> FindOutlier(const std::vector<Explanation>& dumps);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_RANKS_H_
