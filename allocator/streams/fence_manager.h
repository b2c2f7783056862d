// Records fences on tracked streams and finds out when they have passed. It owns the fence lock.
//
// A fence is first recorded, which calls the timeline, and then attached to its stream with the timestamp of a free,
// which needs the allocation lock. Holding the fence lock across both steps keeps each stream's fences in the order
// of their timestamps.
//
// Every method here that may call the timeline must run without the allocation lock.
#ifndef BFC_ALLOCATOR_STREAMS_FENCE_MANAGER_H_
#define BFC_ALLOCATOR_STREAMS_FENCE_MANAGER_H_

#include <cstdint>
#include <utility>

#include "absl/base/macros.h"
#include "absl/status/statusor.h"
#include "allocator/state/locks.h"
#include "allocator/streams/tracked_stream.h"
#include "bfc/timeline.h"

namespace bfc {

class FenceManager {
 public:
  // 0 stands for no fence.
  using Fence = Timeline::Fence;

  explicit FenceManager(Timeline* timeline) : timeline_(timeline) {}

  SpinLock& lock() ABSL_LOCK_RETURNED(fence_lock) { return lock_; }
  // Null for a custom backing that has no streams.
  Timeline* timeline() const { return timeline_; }

  absl::StatusOr<StreamKey> Identify(Stream stream) const ABSL_LOCKS_EXCLUDED(allocation_lock);

  // A fence behind the stream's work so far. The caller passes it to Attach or Recycle.
  absl::StatusOr<Fence> Record(Stream stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock)
      ABSL_LOCKS_EXCLUDED(allocation_lock) {
    absl::StatusOr<Fence> fence = timeline_->Record(stream, cached_fence_);
    if (fence.ok()) cached_fence_ = 0;
    return fence;
  }
  // The same, for a stream that the current call did not name. Gives 0 if a capture forbids the fence, or if the
  // handle names another stream by now.
  absl::StatusOr<Fence> TryRecord(const TrackedStream& tracked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock)
      ABSL_LOCKS_EXCLUDED(allocation_lock);
  // Takes back a fence that is no longer needed, or 0. The next Record reuses it.
  void Recycle(Fence fence) ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock) ABSL_LOCKS_EXCLUDED(allocation_lock) {
    if (fence == 0) return;
    if (cached_fence_ != 0) timeline_->Discard(cached_fence_);
    cached_fence_ = fence;
  }

  // Makes the fence stand for the stream's frees up to `timestamp`. If it replaces the stream's newest fence, that one
  // is returned for Recycle; otherwise 0 is. Never calls the timeline, and never throws.
  [[nodiscard]] static Fence Attach(TrackedStream& tracked, uint64_t timestamp, Fence fence)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock) {
    const size_t count = tracked.fences.size();
    // A CounterTimeline gives the same fence again until its counter moves.
    if (count > tracked.awaited_fences && (count >= tracked.most_fences || tracked.fences.back().fence == fence)) {
      return std::exchange(tracked.fences.back(), {timestamp, fence}).fence;
    }
    ABSL_ASSERT(count < tracked.fences.capacity());
    tracked.fences.push_back({timestamp, fence});
    return 0;
  }

  // A fence behind the stream's frees up to `timestamp`. For a kept stream, one is recorded now if there is none yet.
  // Gives 0 if there can be none. The stream keeps the fence.
  absl::StatusOr<Fence> FenceBehind(TrackedStream& tracked, uint64_t timestamp)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock) ABSL_LOCKS_EXCLUDED(allocation_lock);
  // Discards the stream's fences that have passed, and returns the new value for its completed().
  absl::StatusOr<uint64_t> DiscardPassed(TrackedStream& tracked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock)
      ABSL_LOCKS_EXCLUDED(allocation_lock);

  // These give fences back to the timeline, passed or not.
  void DiscardAll(TrackedStream& tracked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock)
      ABSL_LOCKS_EXCLUDED(allocation_lock);
  void DiscardCachedFence() ABSL_EXCLUSIVE_LOCKS_REQUIRED(fence_lock) ABSL_LOCKS_EXCLUDED(allocation_lock);

 private:
  Timeline* const timeline_;
  SpinLock lock_;
  Fence cached_fence_ ABSL_GUARDED_BY(fence_lock) = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STREAMS_FENCE_MANAGER_H_
