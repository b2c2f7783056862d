// Streams with no device behind them. Any number is a stream, and 0 is the default one. Thread-safe.
#ifndef BFC_ALLOCATOR_PLATFORM_SIMULATED_SIMULATED_TIMELINE_H_
#define BFC_ALLOCATOR_PLATFORM_SIMULATED_SIMULATED_TIMELINE_H_

#include <atomic>
#include <memory>

#include "bfc/timeline.h"

namespace bfc {

class SimulatedTimeline : public Timeline {
 public:
  // With `busy`, work is taken to last until the host waits for it, which is the worst case for an
  // allocator and the same on every run. Otherwise there is never any.
  explicit SimulatedTimeline(bool busy) : busy_(busy) {}

  HandleKind KindOf(Stream stream) const override {
    return stream.handle == 0 ? HandleKind::kPermanent : HandleKind::kOrdinary;
  }
  absl::StatusOr<uint64_t> CaptureId(Stream /*stream*/) override { return 0; }
  absl::StatusOr<uint64_t> StreamId(Stream stream) override { return stream.handle; }
  absl::StatusOr<std::unique_ptr<Capture>> Follow(Stream /*stream*/) override {
    return absl::FailedPreconditionError("a simulated stream is never captured");
  }

  // A fence is the number of waits that must have been made for it to have passed.
  absl::StatusOr<Fence> Record(Stream /*stream*/, Fence /*reuse*/) override { return waits_.load() + 1; }
  void Discard(Fence /*fence*/) override {}
  absl::StatusOr<bool> HasPassed(Fence fence) override { return !busy_ || fence <= waits_.load(); }
  absl::Status Wait(Stream /*stream*/, Fence /*fence*/) override { return absl::OkStatus(); }
  absl::Status Block(Fence /*fence*/) override { return BlockOnAll(); }
  absl::Status BlockOnAll() override {
    ++waits_;
    return absl::OkStatus();
  }

 private:
  const bool busy_;
  std::atomic<Fence> waits_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_PLATFORM_SIMULATED_SIMULATED_TIMELINE_H_
