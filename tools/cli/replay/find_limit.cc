#include "tools/cli/replay/find_limit.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <set>

#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "tools/cli/readers/trace_facts.h"

namespace bfc {
namespace {

// The scan's budget, in events. Making a pool costs about as much as `kEventsPerPool` of them.
constexpr uint64_t kScanEvents = 100'000'000;
constexpr uint64_t kEventsPerPool = 5'000;

// Limits are counted in steps of the resolution, from the lowest in range.
class Search {
 public:
  Search(const LimitRange& range, absl::FunctionRef<absl::StatusOr<bool>(uint64_t)> passes)
      : range_(range), first_(AlignUp(range.lowest, range.resolution)), passes_(passes) {}

  absl::StatusOr<FoundLimit> Run(Progress* progress) {
    FoundLimit found = {.resolution = range_.resolution};
    if (range_.lowest > range_.highest || first_ > range_.highest) return found;
    const uint64_t last = (range_.highest - first_) / range_.resolution;
    for (uint64_t step = 0; !best_; step = std::min(last, 2 * step + 1)) {
      BFC_RETURN_IF_ERROR(Try(step));
      if (step == last) break;
    }
    BFC_RETURN_IF_ERROR(Bisect());

    const uint64_t ceiling = best_.value_or(last);
    const uint64_t stride = ceiling <= range_.max_scan ? 1 : ceiling / std::max<uint64_t>(range_.max_scan, 1) + 1;
    for (uint64_t step = 0; step < best_.value_or(last); step += stride) {
      if (progress != nullptr) progress->Set(step, ceiling);
      BFC_RETURN_IF_ERROR(Try(step));
    }
    BFC_RETURN_IF_ERROR(Bisect());

    if (best_) found.bytes = first_ + *best_ * range_.resolution;
    const uint64_t end = best_.value_or(last + 1);
    found.exhaustive = static_cast<uint64_t>(std::distance(tried_.begin(), tried_.lower_bound(end))) == end;
    found.replays = tried_.size();
    return found;
  }

 private:
  absl::Status Try(uint64_t step) {
    if (!tried_.insert(step).second) return absl::OkStatus();
    BFC_ASSIGN_OR_RETURN(const bool passed, passes_(first_ + step * range_.resolution));
    if (passed) best_ = step;
    return absl::OkStatus();
  }

  // Closes the gap between the best step and the nearest failure below it.
  absl::Status Bisect() {
    while (best_ && *best_ != 0) {
      const uint64_t failed = *std::prev(tried_.find(*best_));
      if (failed + 1 == *best_) break;
      BFC_RETURN_IF_ERROR(Try(failed + (*best_ - failed) / 2));
    }
    return absl::OkStatus();
  }

  const LimitRange& range_;
  const uint64_t first_;
  absl::FunctionRef<absl::StatusOr<bool>(uint64_t)> passes_;
  std::set<uint64_t> tried_;  // Those below `best_` failed.
  std::optional<uint64_t> best_;
};

absl::StatusOr<ReplayPlan> SimulatedLike(const ReplayPlan& real) {
  ReplayPlan plan = {.options = real.options, .extra_request = real.extra_request};
  plan.ignore_streams = real.ignore_streams || IsCudaBacking(real.options);
  Options& options = plan.options;
  BFC_ASSIGN_OR_RETURN(const uint64_t page_bytes, PageBytesOf(options, kGiB));
  if (page_bytes != 0) {
    options.page = page_bytes;
  } else if (!options.growth) {
    options.growth = Growth::kRegions;
  }
  if (options.backing.value_or(BackingKind::kSimulated) != BackingKind::kSimulated) options.headroom.reset();
  options.backing = BackingKind::kSimulated;
  options.device.reset();
  options.dump_dir = "";
  options.history = 0;
  options.retry.reset();  // No other thread will free anything.
  return plan;
}

absl::StatusOr<uint64_t> Resolution(const Options& options, uint64_t lowest) {
  if (options.growth == Growth::kPaged) return *options.page;
  // By default a small pool is paged only if its limit is whole pages, so ask about a limit that is not.
  BFC_ASSIGN_OR_RETURN(const uint64_t page_bytes, PageBytesOf(options, AlignDown(lowest - 1, kKiB) + kMinAlignment));
  return page_bytes != 0 ? page_bytes : std::clamp(std::bit_floor(lowest / 256), kMinAlignment, kMiB);
}

}  // namespace

absl::StatusOr<FoundLimit> SearchLimits(const LimitRange& range,
                                        absl::FunctionRef<absl::StatusOr<bool>(uint64_t limit)> passes,
                                        Progress* progress) {
  return Search(range, passes).Run(progress);
}

absl::StatusOr<FoundLimit> FindLimit(const EventTrace& trace, const ReplayPlan& plan, LimitQuery query) {
  Progress progress("Searching for the limit");
  BFC_ASSIGN_OR_RETURN(ReplayPlan trial, SimulatedLike(plan));
  LimitRange range = {.lowest = std::max({FindPeak(trace, plan.extra_request).bytes, query.at_least, kMinAlignment}),
                      .highest = std::min(kHighestLimit, trial.options.capacity.value_or(UINT64_MAX)),
                      .max_scan = kScanEvents / (trace.events.size() + kEventsPerPool)};
  BFC_ASSIGN_OR_RETURN(range.resolution, Resolution(trial.options, std::min(range.lowest, kHighestLimit)));
  if (query.quick) {
    range.max_scan /= 10;
    if (range.max_scan < 10) range.resolution = std::max(range.resolution, std::bit_floor(range.lowest / 32));
  }
  const auto passes = [&](uint64_t limit) -> absl::StatusOr<bool> {
    trial.options.limit = Size(limit);
    const absl::StatusOr<ReplayResult> result = Replay(trace, trial);
    // A fixed pool that the device cannot hold fails when it is made.
    if (!result.ok() && !absl::IsResourceExhausted(result.status())) return result.status();
    return result.ok() && !result->failure;
  };
  BFC_ASSIGN_OR_RETURN(const FoundLimit found, SearchLimits(range, passes, &progress));
  if (!found.bytes) return found;
  BFC_ASSIGN_OR_RETURN(const bool confirmed, passes(*found.bytes));
  if (!confirmed) return absl::InternalError("two replays under one limit ended differently");
  return found;
}

}  // namespace bfc
