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
  // In this order: asking a capturing stream for its id spoils the capture.
  BFC_ASSIGN_OR_RETURN(const uint64_t capture, timeline_->CaptureId(stream));
  if (capture != 0) {
    const bool per_thread = timeline_->KindOf(stream) == Timeline::HandleKind::kPerThread;
    return StreamKey{capture, per_thread ? pthread_self() : stream.handle};
  }
  BFC_ASSIGN_OR_RETURN(const uint64_t id, timeline_->StreamId(stream));
  return StreamKey{0, id};
}

absl::StatusOr<FenceManager::Fence> FenceManager::RecordIfSame(const TrackedStream& source) {
  if (source.kept) {
    // Its owner may begin a capture at any moment, which asking for its id would spoil.
    BFC_ASSIGN_OR_RETURN(const uint64_t capture, timeline_->CaptureId(source.stream));
    if (capture != 0) return 0;
  } else {
    BFC_ASSIGN_OR_RETURN(const StreamKey key, Identify(source.stream));
    if (key != source.key) return 0;
  }
  const absl::StatusOr<Fence> recorded = Record(source.stream);
  if (absl::IsFailedPrecondition(recorded.status())) return 0;
  BFC_ASSIGN_OR_RETURN(const Fence fence, recorded);
  // Another thread may have begun a capture in between, and a captured fence never passes.
  const absl::StatusOr<uint64_t> capture = timeline_->CaptureId(source.stream);
  if (capture.ok() && *capture == 0) return fence;
  Recycle(fence);
  return 0;
}

absl::StatusOr<FenceManager::Fence> FenceManager::Cover(TrackedStream& source, uint64_t timestamp) {
  for (const TrackedStream::Mark& mark : source.marks) {
    if (mark.timestamp >= timestamp) return mark.fence;
  }
  if (!source.kept) return 0;
  BFC_ASSIGN_OR_RETURN(const Fence fence, RecordIfSame(source));
  if (fence != 0) Recycle(Mark(source, timestamp, fence));
  return fence;
}

absl::StatusOr<uint64_t> FenceManager::Advance(TrackedStream& source) {
  size_t passed = 0;
  for (; passed < source.marks.size(); ++passed) {
    BFC_ASSIGN_OR_RETURN(const bool has_passed, timeline_->HasPassed(source.marks[passed].fence));
    if (!has_passed) break;
  }
  if (passed == 0) return source.completed;
  const uint64_t completed = std::max(source.completed, source.marks[passed - 1].timestamp);
  for (size_t i = 0; i < passed; ++i) timeline_->Discard(source.marks[i].fence);
  source.marks.erase(source.marks.begin(), source.marks.begin() + passed);
  return completed;
}

void FenceManager::DiscardMarks(TrackedStream& source) {
  for (const TrackedStream::Mark& mark : std::exchange(source.marks, {})) timeline_->Discard(mark.fence);
}

void FenceManager::DiscardCachedFence() {
  if (cached_fence_ != 0) timeline_->Discard(std::exchange(cached_fence_, 0));
}

}  // namespace bfc
