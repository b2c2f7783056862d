#include "tools/cli/analysis/cheapest_cover.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace bfc {
namespace {

constexpr uint32_t kNoLink = UINT32_MAX;
// A front can double in size with every item, so the limit on steps alone would not bound the memory.
constexpr size_t kMaxFrontSize = size_t{1} << 17;

// A node in a linked list of chosen items, latest first. Many choices start with the same items, and share those nodes.
struct Link {
  uint32_t item = 0;
  uint32_t previous = kNoLink;
};

// A set of items: their totals, and the head of their list.
struct Choice {
  uint64_t gain = 0;
  uint64_t cost = 0;
  uint32_t link = kNoLink;
};

// The choices worth keeping: none has both as much gain as another and as low a cost. They are sorted by falling gain,
// and so by falling cost too.
using ParetoFront = std::vector<Choice>;

void MergeFronts(const ParetoFront& a, const ParetoFront& b, ParetoFront& merged) {
  merged.clear();
  std::merge(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(merged),
             [](const Choice& x, const Choice& y) { return x.gain != y.gain ? x.gain > y.gain : x.cost < y.cost; });
  size_t kept = 0;
  for (const Choice& choice : merged) {
    if (kept == 0 || choice.cost < merged[kept - 1].cost) merged[kept++] = choice;
  }
  merged.resize(kept);
}

uint64_t CostOf(const std::vector<CoverItem>& items, const std::vector<size_t>& chosen) {
  uint64_t cost = 0;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const CoverItem& item = items[chosen[i]];
    cost += item.cost - (i != 0 && chosen[i - 1] + 1 == chosen[i] ? item.shared_cost : 0);
  }
  return cost;
}

// Takes items in order of cost per unit of gain until the target is reached.
std::optional<std::vector<size_t>> GreedyCover(const std::vector<CoverItem>& items, uint64_t target) {
  // Gain beyond the target is worth nothing.
  const auto price = [&](size_t i) {
    return static_cast<double>(items[i].cost) / static_cast<double>(std::clamp<uint64_t>(items[i].gain, 1, target));
  };
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return price(a) < price(b); });

  uint64_t gain = 0;
  size_t taken = 0;
  while (taken < order.size() && gain < target) gain += items[order[taken++]].gain;
  if (gain < target) return std::nullopt;

  // A large last item can make earlier ones needless.
  std::vector<size_t> chosen;
  while (taken != 0) {
    const size_t item = order[--taken];
    if (gain - items[item].gain >= target) {
      gain -= items[item].gain;
    } else {
      chosen.push_back(item);
    }
  }
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

}  // namespace

std::optional<std::vector<size_t>> CheapestCover(const std::vector<CoverItem>& items, uint64_t target,
                                                 uint64_t max_steps) {
  if (target == 0) return std::vector<size_t>();
  std::optional<std::vector<size_t>> greedy = GreedyCover(items, target);
  if (!greedy) return std::nullopt;

  // Dynamic programming over the items in order, with the greedy cost as the first bound. Choices that include the
  // previous item are kept apart as well, because only they get the next item's shared cost off.
  Choice best = {.cost = CostOf(items, *greedy)};
  std::vector<Link> links;
  ParetoFront all = {Choice()};  // Every choice among the items so far that may yet beat `best`.
  ParetoFront with_last;         // Those that include the latest item.
  ParetoFront at_full_cost;
  ParetoFront at_reduced_cost;
  ParetoFront merged;
  uint64_t steps = 0;
  for (uint32_t i = 0; i < items.size() && steps < max_steps && all.size() < kMaxFrontSize; ++i) {
    steps += all.size() + with_last.size();
    const auto extend = [&](const ParetoFront& from, uint64_t cost, ParetoFront& to) {
      to.clear();
      for (const Choice& choice : from) {
        if (choice.cost + cost >= best.cost) continue;
        const Choice next = {choice.gain + items[i].gain, choice.cost + cost, static_cast<uint32_t>(links.size())};
        links.push_back({i, choice.link});
        if (next.gain >= target) {
          best = next;
        } else {
          to.push_back(next);
        }
      }
    };
    if (items[i].shared_cost == 0) with_last.clear();
    extend(all, items[i].cost, at_full_cost);
    extend(with_last, items[i].cost - items[i].shared_cost, at_reduced_cost);
    MergeFronts(at_full_cost, at_reduced_cost, with_last);
    MergeFronts(all, with_last, merged);
    all.swap(merged);
  }
  if (best.link == kNoLink) return greedy;

  std::vector<size_t> chosen;
  for (uint32_t link = best.link; link != kNoLink; link = links[link].previous) chosen.push_back(links[link].item);
  std::reverse(chosen.begin(), chosen.end());
  return chosen;
}

}  // namespace bfc
