#include "allocator/miss.h"

#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"

namespace bfc {
namespace {

bool IsSettled(const absl::StatusOr<void*>& block) { return !block.ok() || *block != nullptr; }

}  // namespace

absl::StatusOr<void*> Miss::Resolve() {
  if (request_.in_capture()) BFC_RETURN_IF_ERROR(streams_.Follow(*request_.stream, request_.key));
  absl::StatusOr<void*> block = Try(Search::kOwn, Effort::kReadyOnly);
  if (IsSettled(block)) return block;

  BFC_RETURN_IF_ERROR(streams_.Poll());
  block = TryOwnThenBorrow(Effort::kGrow);
  if (IsSettled(block)) return block;

  during_capture_ = request_.in_capture() || streams_.IsAnyCaptureOpen();
  if (during_capture_) return Try(Search::kBacked, Effort::kReadyOnly);
  block = TryOwnThenBorrow(Effort::kRelease);
  if (IsSettled(block)) return block;
  block = LastResort();
  if (IsSettled(block) || during_capture_) return block;

  // While the host was blocked, other threads may have turned idle memory into pending memory. Make
  // them queue behind this request, and wait once more.
  {
    LockHolder hold(state_.lock);
    if (streams_.AwaitableLanes().empty()) return nullptr;
  }
  state_.Detour(PoolState::kQueueing, true);
  const absl::Cleanup reopen = [this] { state_.Detour(PoolState::kQueueing, false); };
  return LastResort();
}

absl::StatusOr<void*> Miss::TryOwnThenBorrow(Effort effort) {
  const absl::StatusOr<void*> block = Try(Search::kOwn, effort);
  return IsSettled(block) || !request_.stream || request_.in_capture() ? block : Try(Search::kBorrow, effort);
}

absl::StatusOr<void*> Miss::LastResort() {
  BFC_ASSIGN_OR_RETURN(const bool drained, streams_.Drain());
  during_capture_ = !drained;
  if (during_capture_) return Try(Search::kBacked, Effort::kReadyOnly);
  const absl::StatusOr<void*> block = Try(Search::kOwn, Effort::kRelease);
  return IsSettled(block) ? block : Try(Search::kCheapest, Effort::kRelease);
}

Place Miss::Find(Search search, Effort effort) {
  if (search == Search::kCheapest) return grower_.CheapestPlace(request_.shape);
  if (search == Search::kBacked) return grower_.BackedPlace(request_.shape);
  std::vector<Lane> lanes;
  if (search == Search::kBorrow) {
    lanes = streams_.AwaitableLanes();
    if (lanes.empty()) return {};
  } else if (const Source* own = request_.stream ? state_.sources.Find(request_.key) : nullptr) {
    lanes = {own->lane};
  }
  const Place place = BestRun(state_.heap, lanes, request_.shape);
  if (place || state_.heap.ends() == nullptr || effort == Effort::kReadyOnly) return place;
  return FromGap(state_.heap, lanes, request_.shape);
}

absl::StatusOr<void*> Miss::Try(Search search, Effort effort) {
  // Other threads may take a new region first. The limit bounds how often that can happen.
  for (;;) {
    Place claimed;
    {
      LockHolder hold(state_.lock);
      if (!state_.heap.ReserveRecords()) return NoHostMemory();
      if (const Place place = Find(search, effort)) {
        const bool is_ready = state_.IsReady(place);
        if (!is_ready && effort == Effort::kReadyOnly) return nullptr;
        claimed = state_.heap.Claim(place);
        // In a capture, Commit can throw, and Finish then puts the place back.
        if (is_ready && search != Search::kBorrow && !request_.in_capture()) return Commit(claimed);
      }
    }
    if (claimed) return Finish(search, effort, claimed);
    if (search != Search::kOwn || effort == Effort::kReadyOnly) return nullptr;
    BFC_ASSIGN_OR_RETURN(const bool extended,
                         Grow([&] { return grower_.Extend(request_.shape, effort == Effort::kRelease); }));
    if (!extended) return nullptr;
  }
}

absl::StatusOr<void*> Miss::Finish(Search search, Effort effort, Place claimed) {
  const AddressRange range = {claimed.address, claimed.size};
  void* block = nullptr;
  const absl::Cleanup abandon = [&] {
    if (block != nullptr) return;
    LockHolder hold(state_.lock);
    state_.heap.Abandon(claimed);
  };
  BFC_ASSIGN_OR_RETURN(const bool backed, Grow([&] { return grower_.Back(range, effort == Effort::kRelease); }));
  if (!backed) return nullptr;
  if (search == Search::kBorrow) {
    BFC_ASSIGN_OR_RETURN(block, streams_.Borrow(request_, claimed));
  } else {
    LockHolder hold(state_.lock);
    block = Commit(claimed);
  }
  return block;
}

void* Miss::Commit(Place claimed) {
  // Every piece is from the common lane or from one other.
  const Chunks chunks = state_.heap.chunks();
  Lane lane = kCommonLane;
  for (ChunkRef ref = claimed.first; lane == kCommonLane; ref = chunks[ref].next) {
    lane = chunks[ref].lane();
    if (chunks[ref].end() == claimed.address + claimed.size) break;
  }
  if (request_.in_capture()) {
    state_.sources.AddUse(claimed.address, *state_.sources.Find(request_.key)).born_in_capture = request_.key.capture;
  }
  const ChunkRef ref = state_.heap.Commit(claimed, lane);
  if (request_.in_capture()) chunks[ref].tag |= kSharedTag;
  return state_.Admit(ref, request_);
}

absl::StatusOr<bool> Miss::Grow(absl::FunctionRef<absl::StatusOr<bool>()> call) {
  WorkSpan span(state_.work_log, Note::Kind::kGrow, 0);
  const size_t earlier = grower_.events().size();
  absl::StatusOr<bool> outcome = call();
  if (grower_.events().size() == earlier) span.Cancel();
  for (size_t i = earlier; i < grower_.events().size(); ++i) {
    const RegionEvent& event = grower_.events()[i];
    if (event.gained) span.note.bytes += event.range.bytes;
    if (!event.gained) span.note.kind = Note::Kind::kRemap;
  }

  const bool refused = absl::IsResourceExhausted(outcome.status());
  refusal_ = refused ? outcome.status() : absl::OkStatus();
  return refused ? false : std::move(outcome);
}

void Miss::Explain(FailedRequest& failure) const {
  failure.backing_refused = !refusal_.ok();
  failure.backing_error = ValidUtf8(ToStd(refusal_.message()));
  failure.during_capture = during_capture_;
  if (state_.heap.ends() == nullptr) return;
  failure.end = request_.shape.upper ? "upper" : "lower";
  LockHolder hold(state_.lock);
  failure.end_largest_free_bytes = LargestHoleOfEnd(state_.heap, request_.shape.upper);
}

}  // namespace bfc
