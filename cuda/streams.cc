#include "cuda/streams.h"

#include "absl/base/macros.h"

namespace bfc::cuda {
namespace {

absl::Status CheckOutsideCapture(const Driver& driver, CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver.cuStreamIsCapturing.raw(stream, &capture);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    return absl::FailedPreconditionError("the legacy stream cannot be used while a blocking stream is being captured");
  }
  if (result == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return absl::FailedPreconditionError("a stream that is being captured cannot be ordered with work outside it");
  }
  return driver.cuStreamIsCapturing.Check(result);
}

}  // namespace

absl::StatusOr<uint64_t> GetStreamId(const Device& device, CUstream stream) {
  unsigned long long id = 0;
  absl::Status status = device.Run([&](const Driver& driver) { return driver.cuStreamGetId(stream, &id); });
  if (!status.ok()) return status;
  return id;
}

absl::Status Synchronize(const Device& device) {
  return device.RunRelaxed([](const Driver& driver) { return driver.cuCtxSynchronize(); });
}

absl::Status Event::Record(CUstream stream) const {
  return device.Run([&](const Driver& driver) {
    absl::Status status = CheckOutsideCapture(driver, stream);
    return status.ok() ? driver.cuEventRecord(handle, stream) : status;
  });
}

absl::StatusOr<bool> Event::IsComplete() const {
  CUresult result = CUDA_SUCCESS;
  absl::Status status = device.RunRelaxed([&](const Driver& driver) {
    result = driver.cuEventQuery.raw(handle);
    return result == CUDA_ERROR_NOT_READY ? absl::OkStatus() : driver.cuEventQuery.Check(result);
  });
  if (!status.ok()) return status;
  return result == CUDA_SUCCESS;
}

absl::Status Event::Synchronize() const {
  return device.RunRelaxed([&](const Driver& driver) { return driver.cuEventSynchronize(handle); });
}

absl::Status Event::MakeStreamWait(const Device& waiter, CUstream stream) const {
  return waiter.Run([&](const Driver& driver) {
    absl::Status status = CheckOutsideCapture(driver, stream);
    return status.ok() ? driver.cuStreamWaitEvent(stream, handle, 0) : status;
  });
}

EventPool::~EventPool() {
  for (const Event& event : events_) {
    event.device.RunCleanup([&](const Driver& driver) { return driver.cuEventDestroy(event.handle); }).IgnoreError();
  }
}

absl::StatusOr<const Event*> EventPool::Acquire(const Device& device) {
  if (absl::Status status = CheckUsable(); !status.ok()) return status;
  {
    MutexLock lock(mutex_);
    if (std::vector<const Event*>& idle = idle_by_ordinal_[device.ordinal()]; !idle.empty()) {
      const Event* event = idle.back();
      idle.pop_back();
      return event;
    }
  }
  CUevent handle = nullptr;
  absl::Status status =
      device.RunRelaxed([&](const Driver& driver) { return driver.cuEventCreate(&handle, CU_EVENT_DISABLE_TIMING); });
  if (!status.ok()) return status;
  MutexLock lock(mutex_);
  events_.push_back({device, handle});
  return &events_.back();
}

void EventPool::Release(const Event* event) {
  ABSL_ASSERT(event != nullptr);
  if (!CheckUsable().ok()) return;
  MutexLock lock(mutex_);
  idle_by_ordinal_[event->device.ordinal()].push_back(event);
}

}  // namespace bfc::cuda
