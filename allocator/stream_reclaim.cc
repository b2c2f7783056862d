// StreamOrder's half that takes frees out of lanes. stream_order.cc puts them in.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/status_macros.h"
#include "allocator/stream_order.h"

namespace bfc {
namespace {

constexpr size_t kLanesPerTurn = 16;

size_t MostLanes(StreamOrder::Scope scope) { return scope == StreamOrder::Scope::kAll ? SIZE_MAX : kLanesPerTurn; }

}  // namespace

void StreamOrder::RescheduleTidying() {
  const Heap& heap = state_.heap;
  state_.tidy_at = kForever;
  if (heap.lanes().may_hold_any() || (home_.source() != nullptr && !heap.is_united())) state_.ScheduleTidying();
}

StreamOrder::Dates StreamOrder::SourcesToPoll(const std::vector<Lane>& lanes, Scope scope) const {
  Dates dates;
  const auto add = [&](Source* source) {
    // An active stream reuses its own frees, and a fence for it would be wasted.
    const bool is_quiet = source->last_free + PoolState::kActionsPerTidying <= state_.ring.actions();
    if (is_quiet || scope != Scope::kQuiet) dates.emplace_back(source, source->last_free);
  };
  for (const Lane lane : lanes) std::ranges::for_each(state_.sources.SourcesOf(lane), add);
  if (home_.source() != nullptr && !state_.heap.is_united()) add(home_.source());
  // The others hold no memory, but may hold fences.
  if (scope != Scope::kQuiet && state_.sources.sources().size() <= MostLanes(scope)) {
    for (const auto& source : state_.sources.sources()) {
      if (!home_.Is(source.get())) add(source.get());
    }
  }
  std::ranges::sort(dates, {}, [](const auto& date) { return date.first->lane; });
  dates.erase(std::unique(dates.begin(), dates.end()), dates.end());
  return dates;
}

void StreamOrder::RetireFinished(const std::vector<Lane>& lanes, Scope scope) {
  home_.SettleIfFinished(/*stay_home=*/false);
  if (scope == Scope::kQuiet) home_.SeparateSome();
  for (const Lane lane : lanes) {
    state_.heap.ClaimFreedBy(lane, state_.sources.Completed(lane), scope == Scope::kAll,
                             [this](Place hole) { state_.Retire(hole); });
    if (scope != Scope::kQuiet && !state_.sources.WaitsForGraph(lane)) state_.heap.Seal(lane, state_.ring.actions());
  }
}

absl::Status StreamOrder::Poll(Scope scope) {
  LockHolder fence_hold(fencer_.lock());
  std::vector<Lane> lanes;
  Dates dates;
  {
    LockHolder hold(state_.lock);
    if (state_.sources.sources().empty()) return absl::OkStatus();
    lanes = state_.heap.TakeTurns(MostLanes(scope));
    dates = SourcesToPoll(lanes, scope);
  }

  for (const auto& [source, last_free] : dates) {
    uint64_t completed = source->completed;
    if (source->capture != nullptr) {
      if (source->capture->IsGone()) completed = kForever;
    } else {
      if (last_free > completed) BFC_RETURN_IF_ERROR(fencer_.Cover(*source, last_free).status());
      BFC_ASSIGN_OR_RETURN(completed, fencer_.Advance(*source));
    }
    LockHolder hold(state_.lock);
    source->completed = completed;
  }

  std::vector<std::unique_ptr<Source>> dropped;
  {
    LockHolder hold(state_.lock);
    RetireFinished(lanes, scope);
    if (scope != Scope::kQuiet && state_.sources.lanes_in_use() <= MostLanes(scope)) {
      dropped = state_.sources.Prune(
          [&heap = state_.heap](Lane lane) { return heap.lanes()[lane].bytes == 0 && lane != heap.home().lane(); });
    }
  }
  for (const auto& source : dropped) fencer_.DiscardMarks(*source);
  return absl::OkStatus();
}

bool StreamOrder::IsAnyCaptureOpen() {
  LockHolder fence_hold(fencer_.lock());
  if (!may_have_open_capture_) return false;
  // The fence lock keeps sources from going, and new ones come last.
  const auto source_at = [this](size_t index) {
    LockHolder hold(state_.lock);
    return index < state_.sources.sources().size() ? state_.sources.sources()[index].get() : nullptr;
  };
  for (size_t index = 0; Source* const source = source_at(index); ++index) {
    if (source->capture == nullptr || source->capture_ended) continue;
    if (source->capture->IsOpen()) return true;
    source->capture_ended = true;
  }
  may_have_open_capture_ = false;
  return false;
}

std::vector<Lane> StreamOrder::AwaitableLanes(Scope scope) {
  if (!can_wait_) return {};
  std::vector<Lane> lanes = state_.heap.TakeTurns(MostLanes(scope));
  std::erase_if(lanes, [this](Lane lane) { return state_.sources.WaitsForGraph(lane); });
  const HomeFrees& home = state_.heap.home();
  if (home.bytes() != 0 && !std::ranges::binary_search(lanes, home.lane())) {
    lanes.insert(std::ranges::lower_bound(lanes, home.lane()), home.lane());
  }
  return lanes;
}

void StreamOrder::NoteDates(const Chunk& piece, Dates& dates) const {
  const HomeFrees& home = state_.heap.home();
  const bool is_mixed = piece.lane() == kCommonLane && home.HasPending(state_.heap.chunks(), piece);
  const uint64_t freed = is_mixed ? home.latest() : piece.action;
  for (Source* source : state_.sources.SourcesOf(is_mixed ? home.lane() : piece.lane())) {
    if (source->completed >= freed) continue;
    auto entry = std::find_if(dates.begin(), dates.end(), [source](const auto& date) { return date.first == source; });
    if (entry == dates.end()) entry = dates.insert(entry, {source, 0});
    entry->second = std::max(entry->second, freed);
  }
}

absl::StatusOr<void*> StreamOrder::Borrow(const Request& request, Place claimed) {
  LockHolder fence_hold(fencer_.lock());
  Dates dates;
  Source* own;
  {
    LockHolder hold(state_.lock);
    own = &SourceFor(*request.stream, request.key);
    const Chunks chunks = state_.heap.chunks();
    for (ChunkRef ref = claimed.first;; ref = chunks[ref].next) {
      NoteDates(chunks[ref], dates);
      if (chunks[ref].end() == claimed.address + claimed.size) break;
    }
  }
  std::vector<Fencer::Fence> awaited;
  for (const auto& [source, date] : dates) {
    if (source == own) continue;
    BFC_ASSIGN_OR_RETURN(awaited.emplace_back(), fencer_.Cover(*source, date));
    if (awaited.back() == 0) return nullptr;
  }
  for (const Fencer::Fence fence : awaited) BFC_RETURN_IF_ERROR(fencer_.timeline()->Wait(*request.stream, fence));

  // The earlier work is now ahead of this stream's, so the block is as if freed on this stream just now.
  Fencer::Fence fence = 0;
  if (!own->kept) {
    BFC_ASSIGN_OR_RETURN(fence, fencer_.Record(*request.stream));
  }
  const absl::Cleanup recycle = [&] { fencer_.Recycle(fence); };
  LockHolder hold(state_.lock);
  void* const block = state_.Admit(state_.heap.Commit(claimed, own->lane), request);
  own->last_free = state_.ring.actions();
  if (fence != 0) fence = Fencer::Mark(*own, own->last_free, fence);
  return block;
}

absl::StatusOr<bool> StreamOrder::Await(const Dates& dates) {
  std::vector<Fencer::Fence> fences;
  bool finished = false;
  const absl::Cleanup settle = [&] {
    LockHolder fence_hold(fencer_.lock());
    LockHolder hold(state_.lock);
    for (const auto& [source, date] : dates) {
      source->pinned_marks = 0;
      if (finished) source->completed = std::max(source->completed, date);
    }
  };
  {
    LockHolder fence_hold(fencer_.lock());
    for (const auto& [source, date] : dates) {
      BFC_ASSIGN_OR_RETURN(fences.emplace_back(), fencer_.Cover(*source, date));
      if (fences.back() == 0 && source->kept) return false;  // It is being captured.
      source->marks.reserve(source->marks.size() + 1);
      source->pinned_marks = source->marks.size();
    }
  }
  WorkSpan span(state_.work_log, Note::Kind::kWaitForStreams, 0);
  if (fences.empty()) span.Cancel();
  if (std::find(fences.begin(), fences.end(), 0) != fences.end()) {
    BFC_RETURN_IF_ERROR(fencer_.timeline()->BlockOnAll());
  } else {
    for (const Fencer::Fence fence : fences) BFC_RETURN_IF_ERROR(fencer_.timeline()->Block(fence));
  }
  finished = true;
  return true;
}

absl::StatusOr<bool> StreamOrder::Drain() {
  // The holes are claimed and the heap is divided first. Otherwise a busy stream could keep merging new
  // frees into them, and their wait would never end.
  std::vector<Place> holes(1);  // The last is room for the next, so that a claimed hole is never lost.
  Dates dates;
  bool was_united = false;
  bool finished = false;
  const absl::Cleanup put_back = [&] {
    LockHolder hold(state_.lock);
    for (const Place& hole : holes) {
      if (hole) finished ? state_.Retire(hole) : state_.heap.Abandon(hole);
    }
    home_.SettleIfFinished(/*stay_home=*/was_united);
    if (was_united) home_.Reunite();
  };
  {
    LockHolder hold(state_.lock);
    was_united = state_.heap.is_united();
    home_.Divide();
    if (const HomeFrees& mixed = state_.heap.home(); mixed.bytes() != 0 && home_.source()->completed < mixed.latest()) {
      dates.emplace_back(home_.source(), mixed.latest());
    }
    for (const Lane lane : AwaitableLanes(Scope::kAll)) {
      state_.heap.ClaimFreedBy(lane, kForever, /*thorough=*/true, [&](Place hole) {
        holes.back() = hole;
        holes.emplace_back();
        NoteDates(state_.heap.chunks()[hole.first], dates);
      });
    }
  }
  BFC_ASSIGN_OR_RETURN(finished, Await(dates));
  return finished;
}

bool StreamOrder::AwaitEverything() {
  const Freeze freeze(*this);
  const absl::StatusOr<bool> drained = OrNoHostMemory([this] { return Drain(); });
  if (drained.ok() && !*drained) return false;
  // No fence is behind a graph's launches or a live block's work, and Drain leaves the frees that wait
  // for a graph as well as a stream.
  bool unfenced = !drained.ok();
  {
    LockHolder hold(state_.lock);
    unfenced |= state_.bytes_in_use != 0 || state_.heap.pending_bytes() != 0;
    for (const auto& source : state_.sources.sources()) {
      unfenced |= source->capture != nullptr && !source->capture->IsGone();
    }
  }
  // If even this wait fails, the work is dead or the driver is gone, and a release can do no harm.
  if (unfenced && fencer_.timeline() != nullptr && can_wait_) {
    OrNoHostMemory([this] { return fencer_.timeline()->BlockOnAll(); }).IgnoreError();
  }
  return true;
}

void StreamOrder::Close() {
  for (const auto& source : state_.sources.sources()) {
    fencer_.DiscardMarks(*source);
    source->capture.reset();
  }
  fencer_.DiscardSpare();
}

}  // namespace bfc
