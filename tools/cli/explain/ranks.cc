#include "tools/cli/explain/ranks.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/base/macros.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/text.h"

namespace bfc {
namespace {

uint64_t Distance(uint64_t a, uint64_t b) { return a > b ? a - b : b - a; }

// The index of each rank's first failure, or of its first dump if none failed. A dump with no rank stands for itself.
std::vector<size_t> OneDumpPerRank(const std::vector<Explanation>& dumps) {
  const auto sort_key = [&](size_t i) {
    return std::tuple(!dumps[i].header.failure, dumps[i].header.process->unix_micros);
  };
  std::vector<size_t> chosen;
  std::map<int64_t, size_t> places;
  for (size_t i = 0; i < dumps.size(); ++i) {
    const std::optional<int64_t> rank = RankOf(dumps[i]);
    const size_t place = rank ? places.try_emplace(*rank, chosen.size()).first->second : chosen.size();
    if (place == chosen.size()) {
      chosen.push_back(i);
    } else if (sort_key(i) < sort_key(chosen[place])) {
      chosen[place] = i;
    }
  }
  return chosen;
}

std::optional<Outlier> OutlierByVerdict(const std::vector<Explanation>& dumps, const std::vector<size_t>& ranks) {
  std::map<Verdict, std::vector<size_t>> groups;
  for (const size_t i : ranks) groups[dumps[i].verdict].push_back(i);
  if (groups.size() != 2) return std::nullopt;
  auto lone = groups.begin();
  auto rest = std::next(lone);
  if (lone->second.size() != 1) std::swap(lone, rest);
  // With just two ranks there is no majority, so one is an outlier only if the other did not fail.
  if (lone->second.size() != 1 || (rest->second.size() == 1 && rest->first != Verdict::kNoFailure)) return std::nullopt;
  return Outlier{lone->second.front(),
                 {absl::StrCat("Its verdict alone is ", ToAbsl(VerdictName(lone->first)), "; every other is ",
                               ToAbsl(VerdictName(rest->first)), ".")}};
}

// Says how far the outlier's use is from the median rank's, and which owner accounts for most of that.
std::string DescribeGap(const Explanation& outlier, const Explanation& median) {
  const bool more = outlier.usage.bytes_in_use > median.usage.bytes_in_use;
  std::string text =
      absl::StrCat("It has ", FormatBytes(Distance(outlier.usage.bytes_in_use, median.usage.bytes_in_use)),
                   more ? " more" : " less", " in use than the median");
  std::map<std::string_view, uint64_t> smaller;
  for (const OwnerUsage& owner : (more ? median : outlier).owners) smaller[owner.name] = owner.bytes;
  std::string_view name;
  uint64_t most = 0;
  for (const OwnerUsage& owner : (more ? outlier : median).owners) {
    if (const uint64_t gap = SaturatingSub(owner.bytes, smaller[owner.name]); gap > most) {
      most = gap;
      name = owner.name;
    }
  }
  if (!name.empty()) absl::StrAppend(&text, "; ", Quoted(name), " differs the most, by ", FormatBytes(most));
  return text + ".";
}

}  // namespace

std::optional<int64_t> RankOf(const Explanation& explanation) {
  return explanation.header.process ? explanation.header.process->rank : std::nullopt;
}

size_t MostRelevantDump(const std::vector<Explanation>& dumps) {
  ABSL_ASSERT(!dumps.empty());
  const auto weight = [](const Explanation& one) {
    if (one.verdict == Verdict::kNoFailure) return std::pair<int, uint64_t>(0, one.usage.bytes_in_use);
    return std::pair<int, uint64_t>(one.verdict == Verdict::kUnknown ? 1 : 2, 0);
  };
  return std::max_element(dumps.begin(), dumps.end(),
                          [&](const Explanation& a, const Explanation& b) { return weight(a) < weight(b); }) -
         dumps.begin();
}

std::optional<Outlier> FindOutlier(const std::vector<Explanation>& dumps) {
  std::vector<size_t> ranks = OneDumpPerRank(dumps);
  std::optional<Outlier> outlier = OutlierByVerdict(dumps, ranks);

  std::erase_if(ranks, [&](size_t i) { return !dumps[i].knows_in_use; });
  if (ranks.size() < 3) return outlier;
  const auto in_use = [&](size_t i) { return dumps[i].usage.bytes_in_use; };
  std::sort(ranks.begin(), ranks.end(), [&](size_t a, size_t b) { return in_use(a) < in_use(b); });
  const size_t median = ranks[(ranks.size() - 1) / 2];
  const auto gap = [&](size_t i) { return Distance(in_use(i), in_use(median)); };
  const size_t index = outlier ? outlier->index : gap(ranks.front()) > gap(ranks.back()) ? ranks.front() : ranks.back();
  if (!dumps[index].knows_in_use || gap(index) == 0 || gap(index) < in_use(median) / 10) return outlier;
  const auto is_comparable_gap = [&](size_t i) { return i != index && gap(i) > gap(index) / 2; };
  if (!outlier && std::any_of(ranks.begin(), ranks.end(), is_comparable_gap)) return std::nullopt;
  if (!outlier) outlier = Outlier{index};
  outlier->reasons.push_back(DescribeGap(dumps[index], dumps[median]));
  return outlier;
}

}  // namespace bfc
