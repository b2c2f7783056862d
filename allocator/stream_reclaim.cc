// StreamOrder's half that takes frees out of lists. stream_order.cc puts them in.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/status_macros.h"
#include "allocator/stream_order.h"

namespace bfc {
namespace {

constexpr size_t kListsPerPoll = 16;

size_t MostLists(StreamOrder::Scope scope) { return scope == StreamOrder::Scope::kAll ? SIZE_MAX : kListsPerPoll; }

}  // namespace

void StreamOrder::RescheduleTidying() {
  const Heap& heap = state_.heap;
  state_.tidy_at = kForever;
  if (heap.lists().may_hold_any() || (merged_.source() != nullptr && !heap.is_merging())) state_.ScheduleTidying();
}

StreamOrder::Timestamps StreamOrder::SourcesToPoll(const std::vector<FreeListId>& lists, Scope scope) const {
  Timestamps timestamps;
  const auto add = [&](TrackedStream* source) {
    // An active stream reuses its own frees, and a fence for it would be wasted.
    const bool is_quiet = source->last_free + PoolState::kActionsPerTidying <= state_.ring.actions();
    if (is_quiet || scope != Scope::kQuiet) timestamps.emplace_back(source, source->last_free);
  };
  for (const FreeListId list : lists) std::ranges::for_each(state_.sources.SourcesOf(list), add);
  if (merged_.source() != nullptr && !state_.heap.is_merging()) add(merged_.source());
  // The others hold no memory, but may hold fences.
  if (scope != Scope::kQuiet && state_.sources.sources().size() <= MostLists(scope)) {
    for (const auto& source : state_.sources.sources()) {
      if (!merged_.Is(source.get())) add(source.get());
    }
  }
  std::ranges::sort(timestamps, {}, [](const auto& timestamp) { return timestamp.first->list; });
  timestamps.erase(std::unique(timestamps.begin(), timestamps.end()), timestamps.end());
  return timestamps;
}

void StreamOrder::RetireFinished(const std::vector<FreeListId>& lists, Scope scope) {
  merged_.SettleIfFinished(/*stay_home=*/false);
  if (scope == Scope::kQuiet) merged_.SeparateSome();
  for (const FreeListId list : lists) {
    state_.heap.ClaimFreedBy(list, state_.sources.Completed(list), scope == Scope::kAll,
                             [this](Place hole) { state_.Retire(hole); });
    if (scope != Scope::kQuiet && !state_.sources.WaitsForGraph(list)) state_.heap.Seal(list, state_.ring.actions());
  }
}

absl::Status StreamOrder::Poll(Scope scope) {
  SpinLockHolder fence_hold(fencer_.lock());
  std::vector<FreeListId> lists;
  Timestamps timestamps;
  {
    SpinLockHolder hold(state_.lock);
    if (state_.sources.sources().empty()) return absl::OkStatus();
    lists = state_.heap.TakeTurns(MostLists(scope));
    timestamps = SourcesToPoll(lists, scope);
  }

  for (const auto& [source, last_free] : timestamps) {
    uint64_t completed = source->completed;
    if (source->capture != nullptr) {
      if (source->capture->IsGone()) completed = kForever;
    } else {
      if (last_free > completed) BFC_RETURN_IF_ERROR(fencer_.Cover(*source, last_free).status());
      BFC_ASSIGN_OR_RETURN(completed, fencer_.Advance(*source));
    }
    SpinLockHolder hold(state_.lock);
    source->completed = completed;
  }

  std::vector<std::unique_ptr<TrackedStream>> dropped;
  {
    SpinLockHolder hold(state_.lock);
    RetireFinished(lists, scope);
    if (scope != Scope::kQuiet && state_.sources.lists_in_use() <= MostLists(scope)) {
      dropped = state_.sources.Prune([&heap = state_.heap](FreeListId list) {
        return heap.lists()[list].bytes == 0 && list != heap.merged().list();
      });
    }
  }
  for (const auto& source : dropped) fencer_.DiscardMarks(*source);
  return absl::OkStatus();
}

bool StreamOrder::IsAnyCaptureOpen() {
  SpinLockHolder fence_hold(fencer_.lock());
  if (!may_have_open_capture_) return false;
  // The fence lock keeps sources from going, and new ones come last.
  const auto source_at = [this](size_t index) {
    SpinLockHolder hold(state_.lock);
    return index < state_.sources.sources().size() ? state_.sources.sources()[index].get() : nullptr;
  };
  for (size_t index = 0; TrackedStream* const source = source_at(index); ++index) {
    if (source->capture == nullptr || source->capture_ended) continue;
    if (source->capture->IsOpen()) return true;
    source->capture_ended = true;
  }
  may_have_open_capture_ = false;
  return false;
}

std::vector<FreeListId> StreamOrder::AwaitableLists(Scope scope) {
  if (!can_wait_) return {};
  std::vector<FreeListId> lists = state_.heap.TakeTurns(MostLists(scope));
  std::erase_if(lists, [this](FreeListId list) { return state_.sources.WaitsForGraph(list); });
  const MergedFrees& home = state_.heap.merged();
  if (home.bytes() != 0 && !std::ranges::binary_search(lists, home.list())) {
    lists.insert(std::ranges::lower_bound(lists, home.list()), home.list());
  }
  return lists;
}

void StreamOrder::NoteDates(const Chunk& piece, Timestamps& timestamps) const {
  const MergedFrees& home = state_.heap.merged();
  const bool is_mixed = piece.list() == kCommonList && home.HasPending(state_.heap.chunks(), piece);
  const uint64_t freed = is_mixed ? home.latest() : piece.action;
  for (TrackedStream* source : state_.sources.SourcesOf(is_mixed ? home.list() : piece.list())) {
    if (source->completed >= freed) continue;
    auto entry = std::find_if(timestamps.begin(), timestamps.end(),
                              [source](const auto& timestamp) { return timestamp.first == source; });
    if (entry == timestamps.end()) entry = timestamps.insert(entry, {source, 0});
    entry->second = std::max(entry->second, freed);
  }
}

absl::StatusOr<void*> StreamOrder::Borrow(const Request& request, Place claimed) {
  SpinLockHolder fence_hold(fencer_.lock());
  Timestamps timestamps;
  TrackedStream* own;
  {
    SpinLockHolder hold(state_.lock);
    own = &SourceFor(*request.stream, request.key);
    const Chunks chunks = state_.heap.chunks();
    for (ChunkRef ref = claimed.first;; ref = chunks[ref].next) {
      NoteDates(chunks[ref], timestamps);
      if (chunks[ref].end() == claimed.address + claimed.size) break;
    }
  }
  std::vector<FenceManager::Fence> awaited;
  for (const auto& [source, timestamp] : timestamps) {
    if (source == own) continue;
    BFC_ASSIGN_OR_RETURN(awaited.emplace_back(), fencer_.Cover(*source, timestamp));
    if (awaited.back() == 0) return nullptr;
  }
  for (const FenceManager::Fence fence : awaited) BFC_RETURN_IF_ERROR(fencer_.timeline()->Wait(*request.stream, fence));

  // The earlier work is now ahead of this stream's, so the block is as if freed on this stream just now.
  FenceManager::Fence fence = 0;
  if (!own->kept) {
    BFC_ASSIGN_OR_RETURN(fence, fencer_.Record(*request.stream));
  }
  const absl::Cleanup recycle = [&] { fencer_.Recycle(fence); };
  SpinLockHolder hold(state_.lock);
  void* const block = state_.Admit(state_.heap.Commit(claimed, own->list), request);
  own->last_free = state_.ring.actions();
  if (fence != 0) fence = FenceManager::Mark(*own, own->last_free, fence);
  return block;
}

absl::StatusOr<bool> StreamOrder::Await(const Timestamps& timestamps) {
  std::vector<FenceManager::Fence> fences;
  bool finished = false;
  const absl::Cleanup settle = [&] {
    SpinLockHolder fence_hold(fencer_.lock());
    SpinLockHolder hold(state_.lock);
    for (const auto& [source, timestamp] : timestamps) {
      source->pinned_marks = 0;
      if (finished) source->completed = std::max(source->completed, timestamp);
    }
  };
  {
    SpinLockHolder fence_hold(fencer_.lock());
    for (const auto& [source, timestamp] : timestamps) {
      BFC_ASSIGN_OR_RETURN(fences.emplace_back(), fencer_.Cover(*source, timestamp));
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
    for (const FenceManager::Fence fence : fences) BFC_RETURN_IF_ERROR(fencer_.timeline()->Block(fence));
  }
  finished = true;
  return true;
}

absl::StatusOr<bool> StreamOrder::Drain() {
  // The holes are claimed and the heap is divided first. Otherwise a busy stream could keep merging new
  // frees into them, and their wait would never end.
  std::vector<Place> holes(1);  // The last is room for the next, so that a claimed hole is never lost.
  Timestamps timestamps;
  bool was_merging = false;
  bool finished = false;
  const absl::Cleanup put_back = [&] {
    SpinLockHolder hold(state_.lock);
    for (const Place& hole : holes) {
      if (hole) finished ? state_.Retire(hole) : state_.heap.Abandon(hole);
    }
    merged_.SettleIfFinished(/*stay_home=*/was_merging);
    if (was_merging) merged_.Reunite();
  };
  {
    SpinLockHolder hold(state_.lock);
    was_merging = state_.heap.is_merging();
    merged_.Divide();
    if (const MergedFrees& mixed = state_.heap.merged();
        mixed.bytes() != 0 && merged_.source()->completed < mixed.latest()) {
      timestamps.emplace_back(merged_.source(), mixed.latest());
    }
    for (const FreeListId list : AwaitableLists(Scope::kAll)) {
      state_.heap.ClaimFreedBy(list, kForever, /*thorough=*/true, [&](Place hole) {
        holes.back() = hole;
        holes.emplace_back();
        NoteDates(state_.heap.chunks()[hole.first], timestamps);
      });
    }
  }
  BFC_ASSIGN_OR_RETURN(finished, Await(timestamps));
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
    SpinLockHolder hold(state_.lock);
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
  fencer_.DiscardCachedFence();
}

}  // namespace bfc
