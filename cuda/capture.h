// Tracks graph captures: when a capture ends, and when the last graph made from it is destroyed.
//
// CUDA reports neither event, so each is detected indirectly:
//  - The user's stream cannot be polled for the end of its capture, since the user may destroy it as soon as
//    the capture ends. So a private stream, called the witness, is forked into the capture and joined straight
//    back. That adds no node to the graph, and the witness stays in capture mode until the capture ends.
//  - The graph is given a CUDA user object, whose destructor sets a flag.
//
// A witness is never destroyed while its capture is open, since that could invalidate the capture.
//
// Thread-safe. A CaptureTracker's lock is taken before a TrackedCapture's.
#ifndef BFC_CUDA_CAPTURE_H_
#define BFC_CUDA_CAPTURE_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/base/mutex.h"
#include "cuda/device.h"

namespace bfc::cuda {

// One capture, as seen from one of the streams that take part in it.
class TrackedCapture {
 public:
  // True until the capture ends. Also true if the driver returns an error, because that is the safe guess: a caller
  // that believes the capture has ended may make calls that invalidate it.
  bool IsOpen() const ABSL_LOCKS_EXCLUDED(mutex_);
  // True once the graph and all its executables are destroyed, or the capture was aborted. Makes no driver call.
  bool IsGone() const { return gone_->load(std::memory_order_acquire); }

 private:
  friend class CaptureTracker;

  TrackedCapture(const Device& device, CUstream witness) : device_(device), witness_(witness) {}

  const Device device_;
  mutable Mutex mutex_;
  // Null once the capture is known to have ended.
  mutable CUstream witness_ ABSL_GUARDED_BY(mutex_);
  // These two are set before the object is shared, and never change. The user may have destroyed the stream,
  // so its handle is only compared, and never passed to the driver.
  CUstream user_stream_ = nullptr;
  uint64_t id_ = 0;
  // Shared with the driver's callback, which may outlive everything here.
  std::shared_ptr<std::atomic<bool>> gone_ = std::make_shared<std::atomic<bool>>(false);
};

class CaptureTracker {
 public:
  explicit CaptureTracker(const Device& device) : device_(device) {}
  // Leaks the witness of any capture that is still open. It does not take mutex_: no other thread can be using
  // the tracker, and a forked child may have inherited the lock in its held state.
  ~CaptureTracker() { DropEndedCaptures(); }

  CaptureTracker(const CaptureTracker&) = delete;
  CaptureTracker& operator=(const CaptureTracker&) = delete;

  // Returns a number that is unique to the stream's capture, or 0 if the stream is not being captured.
  // The driver gives no id for a capture that has been invalidated. Such a capture is an error, unless
  // Follow was called on this stream while the capture was still valid.
  absl::StatusOr<uint64_t> CaptureId(CUstream stream) ABSL_LOCKS_EXCLUDED(mutex_);
  // Starts to track the capture that the stream is in. Fails unless that capture is active.
  absl::StatusOr<std::shared_ptr<const TrackedCapture>> Follow(CUstream stream) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  absl::StatusOr<uint64_t> InvalidatedId(CUstream stream) ABSL_LOCKS_EXCLUDED(mutex_);
  void DropEndedCaptures() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Device device_;
  Mutex mutex_;
  std::list<std::shared_ptr<TrackedCapture>> captures_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bfc::cuda

#endif  // BFC_CUDA_CAPTURE_H_
