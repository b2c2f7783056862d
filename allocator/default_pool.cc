#include "allocator/default_pool.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/status_macros.h"
#include "allocator/option_table.h"
#include "allocator/pool.h"

namespace bfc {
namespace {

constexpr int kHost = -1;

struct Slot {
  std::atomic<Pool*> pool = nullptr;
  // The process in which a thread is changing the slot, or 0. A mutex would stay locked in a forked
  // child, and cannot be held across fork, since making a pool sets fork handlers.
  std::atomic<pid_t> claimant = 0;
  const Options* options = nullptr;
};

constinit std::array<Slot, 1 + kMostDevices> slots;

bool IsDevice(int device) { return device >= kHost && device < kMostDevices; }

std::string Title(int device) {
  return device == kHost ? "the host's default allocator" : absl::StrCat("device ", device, "'s default allocator");
}

absl::Status WithSlot(int device, absl::FunctionRef<absl::Status(Slot&)> work) {
  if (!IsDevice(device)) {
    return absl::InvalidArgumentError(absl::StrCat("there is no default allocator for device ", device,
                                                   "; give a CUDA ordinal from 0 to ", kMostDevices - 1,
                                                   ", or BFC_HOST"));
  }
  Slot& slot = slots[1 + device];
  const pid_t self = getpid();
  for (pid_t seen = 0; !slot.claimant.compare_exchange_strong(seen, self);) {
    if (seen == self) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      seen = 0;
    } else if (seen != 0 && device != kHost) {
      return absl::FailedPreconditionError("this process was forked while CUDA was starting; spawn it instead");
    }
  }
  const absl::Cleanup release = [&slot] { slot.claimant.store(0); };
  return work(slot);
}

absl::Status CheckFits(int device, const Options& options) {
  if (device != kHost && options.device.value_or(device) != device) {
    return absl::InvalidArgumentError(
        absl::StrCat("option device cannot be ", *options.device, " for ", Title(device)));
  }
  if (!options.backing) return absl::OkStatus();
  const BackingKind kind = *options.backing;
  if (kind == BackingKind::kPinned || (kind == BackingKind::kHost) == (device == kHost)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("option backing cannot be ", NameOf(kind), " for ", Title(device), "; it takes ",
                   device == kHost ? "host or pinned" : "cuda, managed, pinned or simulated"));
}

// BFC_OPTIONS speaks to every pool at once, so its backing, device and name cannot be taken as they are. The rest
// is left for the pool to fill in, which must be able to tell the program's options from the variable's.
absl::StatusOr<std::unique_ptr<Pool>> MakePool(int device, Options options) {
  BFC_ASSIGN_OR_RETURN(const Options complete, CompleteOptions(options));
  if (device != kHost) options.device = device;
  if (!options.backing && device == kHost) {
    options.backing = BackingKind::kHost;
  } else if (!options.backing) {
    const bool suits_a_device =
        complete.backing == BackingKind::kManaged || complete.backing == BackingKind::kSimulated;
    options.backing = suits_a_device ? *complete.backing : BackingKind::kCuda;
  }
  if (options.name.value_or("").empty()) {
    const std::string suffix = complete.name.value_or("");
    options.name =
        absl::StrCat(device == kHost ? "host" : absl::StrCat("GPU_", device), "_", suffix.empty() ? "bfc" : suffix);
  }
  return Pool::Create(options, {});
}

}  // namespace

Pool* FindDefaultPool(int device) {
  return IsDevice(device) ? slots[1 + device].pool.load(std::memory_order_acquire) : nullptr;
}

absl::StatusOr<Pool*> DefaultPool(int device) {
  if (Pool* pool = FindDefaultPool(device)) return pool;
  BFC_RETURN_IF_ERROR(WithSlot(device, [device](Slot& slot) -> absl::Status {
    if (slot.pool.load() != nullptr) return absl::OkStatus();
    absl::StatusOr<std::unique_ptr<Pool>> made = MakePool(device, slot.options != nullptr ? *slot.options : Options());
    if (!made.ok()) {
      return {made.status().code(), absl::StrCat("cannot make ", Title(device), ": ", made.status().message())};
    }
    slot.pool.store(made->release());
    return absl::OkStatus();
  }));
  return FindDefaultPool(device);
}

absl::Status ConfigureDefaultPool(int device, const Options& options) {
  return WithSlot(device, [&](Slot& slot) {
    BFC_RETURN_IF_ERROR(CheckFits(device, options));
    if (slot.pool.load() != nullptr) {
      return absl::InvalidArgumentError(
          Title(device) + " is in use already; configure it before anything asks for it, or set BFC_OPTIONS");
    }
    delete std::exchange(slot.options, new Options(options));
    return absl::OkStatus();
  });
}

void DestroyPool(Pool* pool) {
  if (std::ranges::none_of(slots, [pool](const Slot& slot) { return slot.pool.load() == pool; })) delete pool;
}

}  // namespace bfc
