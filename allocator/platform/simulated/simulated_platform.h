// The platform for backing=simulated: addresses with no memory behind them, and streams whose work lasts until the
// host waits for it. Replays and benchmarks use it, since it behaves the same on every run. Thread-safe.
#ifndef BFC_ALLOCATOR_PLATFORM_SIMULATED_SIMULATED_PLATFORM_H_
#define BFC_ALLOCATOR_PLATFORM_SIMULATED_SIMULATED_PLATFORM_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "allocator/platform/platform.h"

namespace bfc {

// With no capacity, the device never refuses.
std::unique_ptr<Platform> MakeSimulatedPlatform(std::optional<uint64_t> capacity);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_PLATFORM_SIMULATED_SIMULATED_PLATFORM_H_
