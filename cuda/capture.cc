#include "cuda/capture.h"

#include <utility>

#include "cuda/streams.h"

namespace bfc::cuda {
namespace {

using Flag = std::shared_ptr<std::atomic<bool>>;

struct CaptureInfo {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  // The driver's id plus one, so that 0 can mean "no capture". This and `graph` are valid only while the
  // capture is active.
  uint64_t id = 0;
  CUgraph graph = nullptr;
};

absl::Status GetInfo(const Driver& driver, CUstream stream, CaptureInfo& info) {
  cuuint64_t id = 0;
  absl::Status status = driver.cuStreamGetCaptureInfo(stream, &info.status, &id, &info.graph, nullptr, nullptr);
  info.id = id + 1;
  return status;
}

// The user object's destructor. It runs on one of the driver's threads, where no CUDA call is allowed.
void CUDA_CB SetFlag(void* pointer) {
  const std::unique_ptr<Flag> flag(static_cast<Flag*>(pointer));
  (*flag)->store(true, std::memory_order_release);
}

// Attaches a user object to the graph. The graph's clones, its executables and their running launches all hold
// references to that object, so the flag is set only when the last of them is gone.
absl::Status SetFlagWhenGraphIsDestroyed(const Driver& driver, CUgraph graph, const Flag& flag) {
  auto* owned = new Flag(flag);
  CUuserObject object = nullptr;
  absl::Status status = driver.cuUserObjectCreate(&object, owned, SetFlag, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (!status.ok()) {
    delete owned;
    return status;
  }
  status = driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (!status.ok()) driver.cuUserObjectRelease.raw(object, 1);
  return status;
}

// Brings the witness into the stream's capture. A capture cannot end while a forked stream is unjoined, so the
// witness is joined back at once.
absl::Status ForkAndJoin(const Driver& driver, CUstream stream, CUstream witness) {
  CUevent event = nullptr;
  absl::Status status = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  if (!status.ok()) return status;
  status = driver.cuEventRecord(event, stream);
  if (status.ok()) status = driver.cuStreamWaitEvent(witness, event, 0);
  if (status.ok()) status = driver.cuEventRecord(event, witness);
  if (status.ok()) status = driver.cuStreamWaitEvent(stream, event, 0);
  driver.cuEventDestroy.raw(event);
  return status;
}

}  // namespace

bool TrackedCapture::IsOpen() const {
  // After a fork or during exit the driver cannot be asked, so assume that the capture is open while its graph exists.
  if (!CheckUsable().ok()) return !IsGone();
  MutexLock lock(mutex_);
  if (witness_ == nullptr) return false;
  device_
      .RunRelaxed([&](const Driver& driver) {
        mutex_.AssumeHeld();
        CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
        absl::Status status = driver.cuStreamIsCapturing(witness_, &capture);
        if (!status.ok() || capture != CU_STREAM_CAPTURE_STATUS_NONE) return status;
        return driver.cuStreamDestroy(std::exchange(witness_, nullptr));
      })
      .IgnoreError();
  return witness_ != nullptr;
}

absl::StatusOr<uint64_t> CaptureTracker::CaptureId(CUstream stream) {
  // The legacy stream can never be captured. Asking the driver about it would fail while any blocking stream is
  // being captured.
  if (IsLegacy(stream)) return 0;
  CaptureInfo info;
  absl::Status status = device_.Run([&](const Driver& driver) { return GetInfo(driver, stream, info); });
  if (!status.ok()) return status;
  if (info.status == CU_STREAM_CAPTURE_STATUS_NONE) return 0;
  if (info.status == CU_STREAM_CAPTURE_STATUS_ACTIVE) return info.id;
  return InvalidatedId(stream);
}

absl::StatusOr<uint64_t> CaptureTracker::InvalidatedId(CUstream stream) {
  MutexLock lock(mutex_);
  for (const std::shared_ptr<TrackedCapture>& capture : captures_) {
    if (capture->user_stream_ == stream && capture->IsOpen()) return capture->id_;
  }
  return absl::FailedPreconditionError("the stream's graph capture has been invalidated; end it first");
}

absl::StatusOr<std::shared_ptr<const TrackedCapture>> CaptureTracker::Follow(CUstream stream) {
  absl::StatusOr<Device> owner = device_.OwnerOf(stream);
  if (!owner.ok()) return owner.status();
  std::shared_ptr<TrackedCapture> capture;
  absl::Status status = owner->RunRelaxed([&](const Driver& driver) {
    CaptureInfo info;
    if (absl::Status queried = GetInfo(driver, stream, info); !queried.ok()) return queried;
    if (info.status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      return absl::FailedPreconditionError("the stream is not in a valid graph capture");
    }
    CUstream witness = nullptr;
    // While a blocking stream is being captured nobody can use the legacy stream, so the witness is non-blocking.
    if (absl::Status made = driver.cuStreamCreate(&witness, CU_STREAM_NON_BLOCKING); !made.ok()) return made;
    capture.reset(new TrackedCapture(*owner, witness));
    absl::Status joined = SetFlagWhenGraphIsDestroyed(driver, info.graph, capture->gone_);
    if (joined.ok()) joined = ForkAndJoin(driver, stream, witness);
    if (joined.ok()) {
      capture->user_stream_ = stream;
      capture->id_ = info.id;
    }
    return joined;
  });
  if (capture == nullptr) return status;
  // Keep it even after a failure, since the witness may already be in the capture and must outlive it.
  MutexLock lock(mutex_);
  DropEndedCaptures();
  captures_.push_back(capture);
  if (!status.ok()) return status;
  return capture;
}

void CaptureTracker::DropEndedCaptures() {
  captures_.remove_if([](const std::shared_ptr<TrackedCapture>& capture) { return !capture->IsOpen(); });
}

}  // namespace bfc::cuda
