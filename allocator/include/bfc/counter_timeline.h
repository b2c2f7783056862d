// A Timeline for a program that tracks its work with a counter, and not with events.
//
// Each free on a stream is stamped with the current value of `freed_at()`. That stream can reuse the
// memory at once. Anyone else can reuse it once `safe_frontier()` has reached the stamp. A counter can
// only be polled, so a request does not wait for the frontier unless the option `retry` is set.
//
// Both functions must be thread-safe, must never decrease, and must not call the allocator.
#ifndef BFC_COUNTER_TIMELINE_H_
#define BFC_COUNTER_TIMELINE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "bfc/timeline.h"

namespace bfc {

class CounterTimeline final : public Timeline {
 public:
  using Count = std::function<uint64_t()>;

  // `freed_at` must stay below UINT64_MAX.
  CounterTimeline(Count freed_at, Count safe_frontier)
      : freed_at_(std::move(freed_at)), safe_frontier_(std::move(safe_frontier)) {}

  HandleKind KindOf(Stream /*stream*/) const override { return HandleKind::kOrdinary; }
  absl::StatusOr<uint64_t> CaptureId(Stream /*stream*/) override { return 0; }
  absl::StatusOr<uint64_t> StreamId(Stream stream) override { return stream.handle; }
  absl::StatusOr<std::unique_ptr<Capture>> Follow(Stream /*stream*/) override { return Unsupported(); }

  // The fence is the stamp plus one, since a stamp may be 0 and a fence may not.
  absl::StatusOr<Fence> Record(Stream /*stream*/, Fence /*reuse*/) override { return freed_at_() + 1; }
  void Discard(Fence /*fence*/) override {}
  absl::StatusOr<bool> HasPassed(Fence fence) override { return fence - 1 <= safe_frontier_(); }

  bool can_wait() const override { return false; }
  absl::Status Wait(Stream /*stream*/, Fence /*fence*/) override { return Unsupported(); }
  absl::Status Block(Fence /*fence*/) override { return Unsupported(); }
  absl::Status BlockOnAll() override { return Unsupported(); }

 private:
  static absl::Status Unsupported() { return absl::UnimplementedError("a counter can only be read"); }

  const Count freed_at_;
  const Count safe_frontier_;
};

}  // namespace bfc

#endif  // BFC_COUNTER_TIMELINE_H_
