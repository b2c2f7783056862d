// StreamOrder's half that takes frees out of lanes. stream_order.cc puts them in.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/status_macros.h"
#include "allocator/stream_order.h"

namespace bfc {
namespace {

// Claims each of a lane's holes that was freed by `date`. Even if it throws, all in `claimed` are claimed.
void ClaimHoles(Heap& heap, Lane lane, uint64_t date, std::vector<Place>& claimed) {
  const Chunks chunks = heap.chunks();
  const Bins& bins = heap.bins(lane);
  const size_t first = claimed.size();
  const absl::Cleanup claim = [&] {
    for (size_t i = first; i < claimed.size(); ++i) heap.Claim(claimed[i]);
  };
  for (ChunkRef ref = bins.First(chunks); ref != kNoChunk; ref = bins.Next(chunks, ref)) {
    if (chunks[ref].action <= date) claimed.push_back({ref, chunks[ref].address, chunks[ref].size});
  }
}

}  // namespace

void StreamOrder::RetireFinished() {
  std::vector<Place> finished;
  const absl::Cleanup retire = [&] {
    for (const Place& hole : finished) state_.Retire(hole);
  };
  for (Lane lane = 1; lane <= state_.sources.last_lane(); ++lane) {
    if (state_.heap.lane_bytes(lane) == 0) continue;
    ClaimHoles(state_.heap, lane, state_.sources.Completed(lane), finished);
    if (!state_.sources.WaitsForGraph(lane)) state_.heap.Seal(lane, state_.ring.actions());
  }
}

absl::Status StreamOrder::Poll() {
  LockHolder fence_hold(fencer_.lock());
  Dates dates;
  {
    LockHolder hold(state_.lock);
    for (const auto& source : state_.sources.sources()) dates.emplace_back(source.get(), source->last_free);
  }
  if (dates.empty()) return absl::OkStatus();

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
    RetireFinished();
    dropped = state_.sources.Prune([this](Lane lane) { return state_.heap.lane_bytes(lane) == 0; });
  }
  for (const auto& source : dropped) fencer_.DiscardMarks(*source);
  return absl::OkStatus();
}

bool StreamOrder::IsAnyCaptureOpen() {
  LockHolder fence_hold(fencer_.lock());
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
  return false;
}

std::vector<Lane> StreamOrder::AwaitableLanes() const {
  std::vector<Lane> lanes;
  for (Lane lane = 1; can_wait_ && lane <= state_.sources.last_lane(); ++lane) {
    if (state_.heap.lane_bytes(lane) != 0 && !state_.sources.WaitsForGraph(lane)) lanes.push_back(lane);
  }
  return lanes;
}

void StreamOrder::NoteDates(const Chunk& piece, Dates& dates) const {
  for (Source* source : state_.sources.SourcesOf(piece.lane())) {
    if (source->completed >= piece.action) continue;
    auto entry = std::find_if(dates.begin(), dates.end(), [source](const auto& date) { return date.first == source; });
    if (entry == dates.end()) entry = dates.insert(entry, {source, 0});
    entry->second = std::max(entry->second, piece.action);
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
  // The holes are claimed first. Otherwise a busy stream could keep merging new frees into them,
  // and their wait would never end.
  std::vector<Place> holes;
  Dates dates;
  bool finished = false;
  const absl::Cleanup put_back = [&] {
    LockHolder hold(state_.lock);
    for (const Place& hole : holes) finished ? state_.Retire(hole) : state_.heap.Abandon(hole);
  };
  {
    LockHolder hold(state_.lock);
    for (const Lane lane : AwaitableLanes()) ClaimHoles(state_.heap, lane, kForever, holes);
    for (const Place& hole : holes) NoteDates(state_.heap.chunks()[hole.first], dates);
  }
  BFC_ASSIGN_OR_RETURN(finished, Await(dates));
  return finished;
}

bool StreamOrder::AwaitEverything() {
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
