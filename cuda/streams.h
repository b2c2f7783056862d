// Streams and events: questions about a stream, and a pool of events to mark its work with.
//
// Nothing here spoils a graph capture: a call that would is refused. The handles 0, CU_STREAM_LEGACY
// and CU_STREAM_PER_THREAD name the default streams of the Device that is passed. Thread-safe.
#ifndef BFC_CUDA_STREAMS_H_
#define BFC_CUDA_STREAMS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/device.h"

namespace bfc::cuda {

inline bool IsLegacy(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

// Unique for the life of the process. The stream must not be capturing: the driver would spoil the capture.
absl::StatusOr<uint64_t> GetStreamId(const Device& device, CUstream stream);

// Waits for all work on the device. Spoils any capture on it, which the caller must rule out.
absl::Status Synchronize(const Device& device);

// An event without timing, in the context of `device`.
struct Event {
  // `stream` belongs to `device`.
  absl::Status Record(CUstream stream) const;
  absl::StatusOr<bool> HasPassed() const;
  absl::Status Block() const;
  // `stream` may belong to any device. A default stream is that of `waiter`.
  absl::Status MakeStreamWait(const Device& waiter, CUstream stream) const;

  Device device;
  CUevent handle;
};

// Keeps events for reuse, since making one costs more than recording it.
class EventPool {
 public:
  EventPool() = default;
  // Destroys every event, given back or not.
  ~EventPool();

  EventPool(const EventPool&) = delete;
  EventPool& operator=(const EventPool&) = delete;

  absl::StatusOr<const Event*> Take(const Device& device);
  // The event need not have passed: recording it again does not affect earlier waits.
  void GiveBack(const Event* event);

 private:
  std::mutex mutex_;
  std::deque<Event> events_;
  std::map<int, std::vector<const Event*>> idle_by_ordinal_;
};

}  // namespace bfc::cuda

#endif  // BFC_CUDA_STREAMS_H_
