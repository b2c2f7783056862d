// Places and reads the marks on sources. It is what calls the Timeline.
//
// Except for Identify, every method needs the fence lock, and none may run under the allocation
// lock unless it says so. Holding the fence lock from a Record until its Mark keeps each source's
// marks in the order of their timestamps.
#ifndef BFC_ALLOCATOR_STREAMS_FENCE_MANAGER_H_
#define BFC_ALLOCATOR_STREAMS_FENCE_MANAGER_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "allocator/base/spin_lock.h"
#include "allocator/streams/tracked_stream.h"
#include "bfc/timeline.h"

namespace bfc {

class FenceManager {
 public:
  using Fence = Timeline::Fence;

  explicit FenceManager(std::shared_ptr<Timeline> timeline) : timeline_(std::move(timeline)) {}

  SpinLock& lock() { return lock_; }
  // Null for a backing that brought none.
  Timeline* timeline() const { return timeline_.get(); }

  absl::StatusOr<StreamKey> Identify(Stream stream) const;

  // A fence behind the stream's work so far, to be passed to Mark or Recycle.
  absl::StatusOr<Fence> Record(Stream stream) {
    absl::StatusOr<Fence> fence = timeline_->Record(stream, cached_fence_);
    if (fence.ok()) cached_fence_ = 0;
    return fence;
  }
  // The same, or 0 if a capture bars the stream, or if the handle names another one by now.
  absl::StatusOr<Fence> RecordIfSame(const TrackedStream& source);
  void Recycle(Fence fence) {
    if (fence == 0) return;
    if (cached_fence_ != 0) timeline_->Discard(cached_fence_);
    cached_fence_ = fence;
  }

  // Calls nothing. Returns a fence that the source no longer needs, or 0.
  [[nodiscard]] static Fence Mark(TrackedStream& source, uint64_t timestamp, Fence fence) {
    const size_t marks = source.marks.size();
    // A counter gives the same fence until it moves.
    if (marks > source.pinned_marks && (marks >= source.most_marks || source.marks.back().fence == fence)) {
      return std::exchange(source.marks.back(), {timestamp, fence}).fence;
    }
    source.marks.push_back({timestamp, fence});
    return 0;
  }

  // A fence behind the source's frees up to `timestamp`, recorded now if the source is kept. 0 if there is none.
  absl::StatusOr<Fence> Cover(TrackedStream& source, uint64_t timestamp);
  // Drops the marks that have passed, and returns the new value for `completed`.
  absl::StatusOr<uint64_t> Advance(TrackedStream& source);
  void DiscardMarks(TrackedStream& source);
  void DiscardCachedFence();

 private:
  const std::shared_ptr<Timeline> timeline_;
  SpinLock lock_;
  Fence cached_fence_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STREAMS_FENCE_MANAGER_H_
