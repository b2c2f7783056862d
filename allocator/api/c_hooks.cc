#include "allocator/api/c_hooks.h"

#include <cstddef>
#include <memory>
#include <string>

#include "allocator/api/c_structs.h"
#include "allocator/base/text.h"
#include "bfc/counter_timeline.h"

namespace bfc {
namespace {

class CBacking final : public Backing {
 public:
  explicit CBacking(const bfc_hooks& c) : c_(c) {}

  absl::StatusOr<uint64_t> Acquire(uint64_t bytes) override {
    if (void* region = c_.acquire(c_.user, bytes)) return reinterpret_cast<uint64_t>(region);
    return absl::ResourceExhaustedError("the acquire hook returned NULL for " + FormatBytes(bytes));
  }

  absl::Status Release(AddressRange region) override {
    c_.release(c_.user, reinterpret_cast<void*>(region.address), region.bytes);
    return absl::OkStatus();
  }

 private:
  const bfc_hooks c_;
};

std::function<void(AddressRange)> ToRegionCallback(void (*callback)(void*, void*, size_t), void* user) {
  if (callback == nullptr) return nullptr;
  return [callback, user](AddressRange range) { callback(user, reinterpret_cast<void*>(range.address), range.bytes); };
}

}  // namespace

absl::StatusOr<Hooks> ToHooks(const bfc_hooks* given) {
  Hooks hooks;
  if (given == nullptr) return hooks;
  if (given->struct_size < offsetof(bfc_hooks, acquire)) {
    return absl::InvalidArgumentError("set bfc_hooks.struct_size to sizeof(bfc_hooks)");
  }
  const bfc_hooks c = ReadStruct(given);
  if ((c.acquire == nullptr) != (c.release == nullptr)) {
    return absl::InvalidArgumentError("bfc_hooks needs both acquire and release, or neither");
  }
  if ((c.freed_at == nullptr) != (c.safe_frontier == nullptr)) {
    return absl::InvalidArgumentError("bfc_hooks needs both freed_at and safe_frontier, or neither");
  }

  if (c.freed_at != nullptr) {
    hooks.timeline =
        std::make_shared<CounterTimeline>([c] { return c.freed_at(c.user); }, [c] { return c.safe_frontier(c.user); });
  }
  if (c.acquire != nullptr) hooks.backing = std::make_shared<CBacking>(c);
  if (c.on_pressure != nullptr) hooks.on_pressure = [c](size_t bytes) { return c.on_pressure(c.user, bytes) != 0; };
  if (c.on_out_of_memory != nullptr) {
    hooks.on_out_of_memory = [c](const OutOfMemory& report) {
      c.on_out_of_memory(c.user, report.requested_bytes, std::string(VerdictName(report.verdict)).c_str(),
                         report.message.c_str(), report.dump_path.c_str());
    };
  }
  hooks.on_region_gained = ToRegionCallback(c.on_region_gained, c.user);
  hooks.on_region_released = ToRegionCallback(c.on_region_released, c.user);
  return hooks;
}

}  // namespace bfc
