// A TrackedStream is something that a free can wait for: a stream, or a stream's part in a captured graph.
//
// Frees are dated by the allocator's action count. A mark on a source is a fence behind all of that
// source's frees up to its timestamp, and a free is over once `completed` has reached its timestamp.
#ifndef BFC_ALLOCATOR_STREAMS_TRACKED_STREAM_H_
#define BFC_ALLOCATOR_STREAMS_TRACKED_STREAM_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "bfc/timeline.h"

namespace bfc {

inline constexpr uint64_t kForever = UINT64_MAX;

// Unlike a handle, never names two streams.
struct StreamKey {
  uint64_t capture = 0;  // 0 outside a capture.
  uint64_t id = 0;

  friend bool operator==(const StreamKey&, const StreamKey&) = default;

  struct Hash {
    size_t operator()(const StreamKey& key) const noexcept { return key.capture * 0x9e3779b97f4a7c15 + key.id; }
  };
};

struct TrackedStream {
  struct Mark {
    uint64_t timestamp = 0;
    Timeline::Fence fence = 0;
  };

  // Marks are read only on a miss. Between misses, the newest moves forward rather than pile up.
  // One more can follow these while they are pinned. There is always room, so marking never throws.
  static constexpr size_t kUsualMarks = 32;

  // Set once.
  StreamKey key;
  Stream stream;
  std::unique_ptr<Capture> capture;
  uint32_t list = 0;  // For frees that wait for this source alone.

  // Written under both the fence lock and the allocation lock; read under either.
  bool kept = false;       // The handle stays valid, so a fence can wait until someone needs it.
  bool forgotten = false;  // The handle may be dead. The last mark, if any, is dated kForever.
  uint64_t completed = 0;

  // Under the allocation lock.
  uint64_t last_free = 0;
  uint32_t users = 0;  // Live blocks and joint lists that name this source.

  // Under the fence lock.
  std::vector<Mark> marks;  // Oldest first.
  size_t most_marks = kUsualMarks;
  size_t pinned_marks = 0;  // The host is blocked on one of the first so many.
  bool capture_ended = false;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STREAMS_TRACKED_STREAM_H_
