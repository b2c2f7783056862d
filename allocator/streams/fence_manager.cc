#include "allocator/streams/fence_manager.h"

#include <pthread.h>

#include <algorithm>

#include "allocator/base/status_macros.h"

namespace bfc {

absl::StatusOr<StreamKey> FenceManager::Identify(Stream stream) const {
  if (timeline_ == nullptr) {
    return absl::FailedPreconditionError(
        "an allocator with a backing of your own has no streams unless you give it a Timeline, or name in the "
        "backing option the kind of memory that it holds");
  }
  // The capture is asked for first, because asking a capturing stream for its id invalidates the capture. Within a
  // capture the handle serves as the id, or the thread does for the per-thread stream.
  BFC_ASSIGN_OR_RETURN(const uint64_t capture, timeline_->CaptureId(stream));
  if (capture != 0) {
    const bool per_thread = timeline_->KindOf(stream) == Timeline::HandleKind::kPerThread;
    return StreamKey{capture, per_thread ? pthread_self() : stream.handle};
  }
  BFC_ASSIGN_OR_RETURN(const uint64_t id, timeline_->StreamId(stream));
  return StreamKey{0, id};
}

absl::StatusOr<FenceManager::Fence> FenceManager::TryRecord(const TrackedStream& tracked) {
  if (tracked.kept()) {
    // Its id is not asked for: its owner may begin a capture at any moment, and the question would invalidate that.
    BFC_ASSIGN_OR_RETURN(const uint64_t capture, timeline_->CaptureId(tracked.stream));
    if (capture != 0) return 0;
  } else {
    BFC_ASSIGN_OR_RETURN(const StreamKey key, Identify(tracked.stream));
    if (key != tracked.key) return 0;
  }
  const absl::StatusOr<Fence> recorded = Record(tracked.stream);
  if (absl::IsFailedPrecondition(recorded.status())) return 0;
  BFC_ASSIGN_OR_RETURN(const Fence fence, recorded);
  // Another thread may have begun a capture in between, and a fence that was captured never passes.
  const absl::StatusOr<uint64_t> capture = timeline_->CaptureId(tracked.stream);
  if (capture.ok() && *capture == 0) return fence;
  Recycle(fence);
  return 0;
}

absl::StatusOr<FenceManager::Fence> FenceManager::FenceBehind(TrackedStream& tracked, uint64_t timestamp) {
  for (const TrackedStream::RecordedFence& recorded : tracked.fences) {
    if (recorded.timestamp >= timestamp) return recorded.fence;
  }
  if (!tracked.kept()) return 0;
  BFC_ASSIGN_OR_RETURN(const Fence fence, TryRecord(tracked));
  if (fence != 0) Recycle(Attach(tracked, timestamp, fence));
  return fence;
}

absl::StatusOr<uint64_t> FenceManager::DiscardPassed(TrackedStream& tracked) {
  std::vector<TrackedStream::RecordedFence>& fences = tracked.fences;
  size_t passed = 0;
  for (; passed < fences.size(); ++passed) {
    BFC_ASSIGN_OR_RETURN(const bool has_passed, timeline_->HasPassed(fences[passed].fence));
    if (!has_passed) break;
  }
  if (passed == 0) return tracked.completed();
  const uint64_t completed = std::max(tracked.completed(), fences[passed - 1].timestamp);
  for (size_t i = 0; i < passed; ++i) timeline_->Discard(fences[i].fence);
  fences.erase(fences.begin(), fences.begin() + passed);
  return completed;
}

void FenceManager::DiscardAll(TrackedStream& tracked) {
  for (const TrackedStream::RecordedFence& recorded : tracked.fences) timeline_->Discard(recorded.fence);
  tracked.fences.clear();
}

void FenceManager::DiscardCachedFence() {
  if (cached_fence_ != 0) timeline_->Discard(std::exchange(cached_fence_, 0));
}

}  // namespace bfc
