#include "allocator/platform/simulated/simulated_platform.h"

#include "allocator/platform/simulated/simulated_backing.h"
#include "allocator/platform/simulated/simulated_timeline.h"

namespace bfc {
namespace {

class SimulatedPlatform final : public Platform {
 public:
  explicit SimulatedPlatform(std::optional<uint64_t> capacity) : capacity_(capacity) {}

  PlatformTraits traits() const override { return {.default_stream_handles = 1}; }

  absl::StatusOr<std::shared_ptr<Backing>> OpenBacking() override { return MakeSimulatedBacking(capacity_); }
  absl::StatusOr<std::shared_ptr<Timeline>> OpenTimeline() override {
    return std::make_shared<SimulatedTimeline>(/*busy=*/true);
  }
  absl::StatusOr<std::shared_ptr<MemoryAccess>> OpenAccess() override { return nullptr; }

 private:
  const std::optional<uint64_t> capacity_;
};

}  // namespace

std::unique_ptr<Platform> MakeSimulatedPlatform(std::optional<uint64_t> capacity) {
  return std::make_unique<SimulatedPlatform>(capacity);
}

}  // namespace bfc
