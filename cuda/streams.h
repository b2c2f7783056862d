// Streams and events: queries about a stream, and a pool of events to record on streams.
//
// The handles 0, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD name the default streams of the Device that is
// passed with them. An Event never invalidates a graph capture: it refuses a call that would. GetStreamId and
// Synchronize do not check, and leave that to the caller.
//
// Thread-safe.
#ifndef BFC_CUDA_STREAMS_H_
#define BFC_CUDA_STREAMS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/base/mutex.h"
#include "cuda/device.h"

namespace bfc::cuda {

inline bool IsLegacy(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

// Returns an id that, unlike a handle, is never reused in this process. The stream must not be capturing:
// cuStreamGetId would invalidate the capture.
absl::StatusOr<uint64_t> GetStreamId(const Device& device, CUstream stream);

// Waits for all work on the device. This invalidates any open capture, so the caller must know that there is none.
absl::Status Synchronize(const Device& device);

// An event without timing, in the context of `device`.
struct Event {
  // `stream` must belong to `device`.
  absl::Status Record(CUstream stream) const;
  // Whether the work before the last Record is done. Never blocks.
  absl::StatusOr<bool> IsComplete() const;
  // Blocks the host until that work is done.
  absl::Status Synchronize() const;
  // Makes the stream's later work wait for this event. `stream` may belong to any device. If it is a default
  // stream's handle, it names the default stream of `waiter`.
  absl::Status MakeStreamWait(const Device& waiter, CUstream stream) const;

  Device device;
  CUevent handle;
};

// Keeps events for reuse, since making one costs more than recording it.
class EventPool {
 public:
  EventPool() = default;
  // Destroys every event, including those that were not released.
  ~EventPool();

  EventPool(const EventPool&) = delete;
  EventPool& operator=(const EventPool&) = delete;

  // Returns an idle event of that device, or a new one. The pool owns it.
  absl::StatusOr<const Event*> Acquire(const Device& device) ABSL_LOCKS_EXCLUDED(mutex_);
  // Makes the event available for reuse. It need not be complete: recording it again does not affect the streams
  // that already wait for it.
  void Release(const Event* event) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  Mutex mutex_;
  // A deque, so that the pointers that Acquire has returned stay valid as it grows.
  std::deque<Event> events_ ABSL_GUARDED_BY(mutex_);
  std::map<int, std::vector<const Event*>> idle_by_ordinal_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bfc::cuda

#endif  // BFC_CUDA_STREAMS_H_
