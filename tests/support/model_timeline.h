// A timeline that knows which work each stream is ordered after. Not thread-safe.
#ifndef BFC_TESTS_SUPPORT_MODEL_TIMELINE_H_
#define BFC_TESTS_SUPPORT_MODEL_TIMELINE_H_

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "tests/support/test_util.h"

namespace bfc {

// For each stream's id, how much of its work comes before some point.
using Clock = std::map<uint64_t, uint64_t>;

inline void Join(Clock& into, const Clock& other) {
  for (const auto& [id, count] : other) into[id] = std::max(into[id], count);
}

inline bool Covers(const Clock& clock, const Clock& work) {
  return std::all_of(work.begin(), work.end(), [&](const auto& part) {
    return clock.contains(part.first) && clock.at(part.first) >= part.second;
  });
}

// Work finishes only when the test or the allocator waits for it. A call on a dead handle throws.
class ModelTimeline final : public Timeline {
 public:
  ~ModelTimeline() override { EXPECT_THAT(fences_, testing::IsEmpty()); }

  Stream Create(uintptr_t handle) {
    ids_[handle] = ++last_id_;
    return Stream::FromHandle(handle);
  }
  void Destroy(Stream stream) { ids_.erase(stream.handle); }
  // Queues work, and returns the clock that covers it.
  Clock Launch(Stream stream) { return {{ids_.at(stream.handle), ++ClockOf(stream)[ids_.at(stream.handle)]}}; }
  void Synchronize(Stream stream) { Join(done, ClockOf(stream)); }
  Clock VisibleTo(Stream stream) {
    Clock clock = done;
    Join(clock, ClockOf(stream));
    return clock;
  }

  HandleKind KindOf(Stream /*stream*/) const override { return HandleKind::kOrdinary; }
  absl::StatusOr<uint64_t> CaptureId(Stream /*stream*/) override { return 0; }
  absl::StatusOr<uint64_t> StreamId(Stream stream) override { return ids_.at(stream.handle); }
  absl::StatusOr<std::unique_ptr<Capture>> Follow(Stream /*stream*/) override {
    return absl::InternalError("no capture");
  }
  absl::StatusOr<Fence> Record(Stream stream, Fence reuse) override {
    ++records;
    const Fence fence = reuse != 0 ? reuse : ++last_id_;
    fences_[fence] = ClockOf(stream);
    return fence;
  }
  void Discard(Fence fence) override { EXPECT_EQ(fences_.erase(fence), 1); }
  absl::StatusOr<bool> HasPassed(Fence fence) override {
    ++queries;
    return Covers(done, fences_.at(fence));
  }
  absl::Status Wait(Stream stream, Fence fence) override {
    ++waits;
    Join(ClockOf(stream), fences_.at(fence));
    return absl::OkStatus();
  }
  absl::Status Block(Fence fence) override {
    ++blocks;
    if (during_block) std::exchange(during_block, nullptr)();
    Join(done, fences_.at(fence));
    return absl::OkStatus();
  }
  absl::Status BlockOnAll() override {
    ++blocks;
    for (const auto& [id, clock] : clocks_) Join(done, clock);
    return absl::OkStatus();
  }

  size_t fences() const { return fences_.size(); }

  Clock done;
  int records = 0;
  int queries = 0;
  int waits = 0;
  int blocks = 0;
  std::function<void()> during_block;  // Runs once.

 private:
  Clock& ClockOf(Stream stream) { return clocks_[ids_.at(stream.handle)]; }

  uint64_t last_id_ = 0;
  std::map<uintptr_t, uint64_t> ids_;
  std::map<uint64_t, Clock> clocks_;
  std::map<Fence, Clock> fences_;
};

}  // namespace bfc

#endif  // BFC_TESTS_SUPPORT_MODEL_TIMELINE_H_
