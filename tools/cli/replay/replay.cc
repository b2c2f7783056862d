#include "tools/cli/replay/replay.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/dump/backing_kinds.h"
#include "bfc/allocator.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/readers/document.h"
#include "tools/cli/readers/trace_facts.h"

namespace bfc {
namespace {

constexpr uint64_t kEventsPerProgress = 1 << 16;
// Up to this peak, the simulator's default limit leaves ample room for holes.
constexpr uint64_t kOrdinaryPeak = kTiB;
// The limit for a trace with a higher peak. A paged pool keeps a bit for each page, so a larger limit would take
// gigabytes to simulate.
constexpr uint64_t kLimitForHugePeaks = 1024 * kTiB;

// Cuts the allocator off from the log and the environment, and by default from real memory and the disk too.
Options WithReplayDefaults(Options options, bool traced = false) {
  if (!traced) options.trace.reset();
  if (!options.backing) options.backing = BackingKind::kSimulated;
  if (!options.dump_dir) options.dump_dir = "";
  options.max_logs = 0;
  options.use_environment = false;
  return options;
}

class Replayer {
 public:
  Replayer(const EventTrace& trace, const ReplayPlan& plan)
      : trace_(trace),
        plan_(plan),
        one_stream_(plan.one_stream || IsCudaBacking(plan.options)),
        labels_(trace.owners.begin(), trace.owners.end()),
        blocks_(trace.blocks) {}

  absl::StatusOr<ReplayResult> Run(Progress* progress) && {
    BFC_RETURN_IF_ERROR(Open());
    if (const absl::Status status = RunEvents(progress); !status.ok() && !result_.failure) {
      return absl::Status(
          status.code(),
          absl::StrCat("event ", SaturatingSub(result_.events_done, trace_.initial_events), ": ", status.message()));
    }
    if (!result_.failure && !plan_.dump_path.empty()) result_.dump_status = allocator_->DumpMemoryMap(plan_.dump_path);
    if (plan_.keep_map) BFC_RETURN_IF_ERROR(KeepMap());
    if (plan_.keep_layout) {
      for (const void* block : blocks_) result_.addresses.push_back(reinterpret_cast<uintptr_t>(block));
    }
    result_.stats = allocator_->GetStats();
    result_.growth = allocator_->growth();
    for (PoolChange& change : result_.pool_changes) change.paged = result_.growth == Growth::kPaged;
    return std::move(result_);
  }

 private:
  absl::Status Open() {
    Hooks hooks;
    hooks.on_out_of_memory = [this](const OutOfMemory& failure) {
      result_.failure = ReplayFailure{failure.requested_bytes, failure.verdict, failure.message};
      if (!plan_.dump_path.empty()) result_.dump_status = failure.dump_to(plan_.dump_path);
    };
    if (plan_.stop_at_page_move) {
      hooks.on_region_released = [this](AddressRange /*range*/) { released_ = true; };
    } else if (plan_.keep_layout) {
      hooks.on_region_gained = [this](AddressRange range) { NotePoolChange(range, true); };
      hooks.on_region_released = [this](AddressRange range) { NotePoolChange(range, false); };
    }
    Options options = WithReplayDefaults(plan_.options, plan_.traced);
    if (IsUnlimited(options) && FindPeak(trace_, plan_.extra_request).bytes > kOrdinaryPeak) {
      options.limit = Size(kLimitForHugePeaks);
    }
    BFC_ASSIGN_OR_RETURN(allocator_, BfcAllocator::Create(options, std::move(hooks)));
    return absl::OkStatus();
  }

  void NotePoolChange(AddressRange range, bool gained) {
    result_.pool_changes.push_back({.before_event = result_.events_done, .range = range, .gained = gained});
  }

  absl::Status RunEvents(Progress* progress) {
    const uint64_t end = std::min<uint64_t>(plan_.max_events, trace_.events.size());
    for (uint64_t& index = result_.events_done;; ++index) {
      if (plan_.extra_request && plan_.extra_request->before_event == index) BFC_RETURN_IF_ERROR(RunExtraRequest());
      if (index == end) return absl::OkStatus();
      // A page move always starts by releasing a page, so the statistics need be read only after a release.
      if (std::exchange(released_, false) && allocator_->GetStats().num_page_moves != 0) return absl::OkStatus();
      if (progress != nullptr && index % kEventsPerProgress == 0) progress->Set(index, end);
      const TraceEvent& event = trace_.events[index];
      BFC_RETURN_IF_ERROR(Apply(event, blocks_[event.block]));
    }
  }

  absl::Status RunExtraRequest() {
    const TraceFailure& request = *plan_.extra_request;
    TraceEvent event = {.bytes = request.bytes,
                        .step = request.step,
                        .owner = request.owner,
                        .stream = request.stream,
                        .on_stream = request.on_stream};
    void* block = nullptr;
    const absl::Status status = Apply(event, block);
    if (result_.failure) result_.failure->is_extra_request = true;
    event.action = TraceAction::kFree;
    return status.ok() ? Apply(event, block) : status;
  }

  absl::Status Apply(const TraceEvent& event, void*& block) {
    if (event.bytes == 0) return absl::OkStatus();
    const Stream stream = Stream::FromHandle(one_stream_ ? 0 : event.stream);
    if (event.action == TraceAction::kFree) {
      return event.on_stream ? allocator_->Deallocate(block, stream) : allocator_->Deallocate(block);
    }
    last_request_ = event;
    const ScopedLabel label(labels_[event.owner], event.step);
    BFC_ASSIGN_OR_RETURN(
        block, event.on_stream ? allocator_->Allocate(event.bytes, stream) : allocator_->Allocate(event.bytes));
    return absl::OkStatus();
  }

  // Puts the allocator's map into the result. It is read back as a dump, so it is just what a file would have given.
  absl::Status KeepMap() {
    BFC_ASSIGN_OR_RETURN(Document document, ParseDocument(allocator_->RecordMemoryMap().SerializeAsString()));
    MemoryMap& map = result_.map = std::move(document.records.front().map);
    map.process.reset();  // It would name this process, not the one that the trace came from.
    if (result_.failure) {
      map.failure = FailedRequest{.requested_bytes = last_request_.bytes,
                                  .rounded_bytes = RoundRequest(last_request_.bytes),
                                  .owner = trace_.owners[last_request_.owner],
                                  .step = last_request_.step,
                                  .backing_refused = result_.failure->verdict == Verdict::kDeviceRefused};
    }
    return absl::OkStatus();
  }

  const EventTrace& trace_;
  const ReplayPlan& plan_;
  const bool one_stream_;
  const std::vector<Label> labels_;
  std::vector<void*> blocks_;  // Each block's address, indexed by its number in the trace.
  TraceEvent last_request_;
  bool released_ = false;
  ReplayResult result_;
  std::unique_ptr<BfcAllocator> allocator_;
};

}  // namespace

absl::StatusOr<ReplayResult> Replay(const EventTrace& trace, const ReplayPlan& plan, Progress* progress) {
  return Replayer(trace, plan).Run(progress);
}

absl::StatusOr<PageSizes> PageSizesOf(Options options, uint64_t limit) {
  if (options.growth.value_or(Growth::kPaged) != Growth::kPaged) return PageSizes();
  options.limit = Size(limit);
  BFC_ASSIGN_OR_RETURN(const std::unique_ptr<BfcAllocator> allocator,
                       BfcAllocator::Create(WithReplayDefaults(options)));
  const proto::MemoryDump map = allocator->RecordMemoryMap();
  return PageSizes{map.page_bytes(), map.has_small_zone() ? map.small_page_bytes() : map.page_bytes()};
}

bool IsCudaBacking(const Options& options) { return options.backing && FactsOfBacking(*options.backing).uses_cuda; }

bool IsUnlimited(const Options& options) {
  return !options.limit && !options.capacity && !options.headroom &&
         options.backing.value_or(BackingKind::kSimulated) == BackingKind::kSimulated;
}

std::string_view GrowthName(Growth growth) {
  return growth == Growth::kFixed ? "fixed" : growth == Growth::kRegions ? "regions" : "paged";
}

}  // namespace bfc
