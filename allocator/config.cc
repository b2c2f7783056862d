#include "allocator/config.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/backing/cuda_backing.h"
#include "allocator/backing/host_backing.h"
#include "allocator/backing/simulated_backing.h"
#include "allocator/base/align.h"
#include "allocator/base/poison.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/growth/grower.h"
#include "allocator/option_table.h"
#include "allocator/streams/cuda_timeline.h"
#include "allocator/streams/simulated_timeline.h"

namespace bfc {
namespace {

constexpr uint64_t kDefaultHistory = 4000;
constexpr uint64_t kDefaultMaxDumps = 3;
constexpr uint64_t kDefaultMaxLogs = 8;
constexpr uint64_t kDefaultTraceEvents = 1 << 20;
constexpr uint64_t kNominalCapacity = 80 * kGiB;
constexpr uint64_t kBoundlessLimit = 64 * kTiB;

bool IsCuda(BackingKind kind) { return kind != BackingKind::kHost && kind != BackingKind::kSimulated; }

bool NeedsCapacity(const Options& options) { return options.headroom || (options.limit && options.limit->percent); }

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

uint64_t Resolve(const Size& size, uint64_t capacity) {
  return size.percent ? static_cast<uint64_t>(static_cast<double>(capacity) * *size.percent / 100) : size.bytes;
}

absl::Status SettleLimit(const Options& options, bool is_own_backing, Config& config) {
  BFC_ASSIGN_OR_RETURN(const std::optional<DeviceTotals> totals, config.backing->Totals());
  if (!totals) {
    const bool lacks_limit = is_own_backing && !options.limit;
    if (lacks_limit || NeedsCapacity(options)) {
      return absl::InvalidArgumentError(
          "this backing does not know its capacity, so it needs a limit in bytes and cannot keep a headroom");
    }
    config.limit = options.limit ? options.limit->bytes : kBoundlessLimit;
    return absl::OkStatus();
  }
  config.headroom = Resolve(options.headroom.value_or(0), totals->total_bytes);
  if (options.limit) {
    config.limit = Resolve(*options.limit, totals->total_bytes);
  } else if (options.growth == Growth::kFixed) {
    // The driver needs some of what it calls free in order to map the rest.
    const uint64_t room = Excess(totals->free_bytes, config.headroom);
    config.limit = AlignDown(room - room / 64, kUnit);
  } else {
    config.limit = Excess(totals->total_bytes, config.headroom);
  }
  if (config.limit >= kUnit && config.headroom < totals->total_bytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the options limit and headroom leave the pool none of the device's ",
                                                 FormatBytes(totals->total_bytes)));
}

// Large pages save on driver calls, and small blocks would waste them. A backing of the user's is promised
// one call of OpenVirtualMemory, so its small blocks get pages like any other.
absl::StatusOr<VirtualMemory*> OpenSmallPages(VirtualMemory* memory, bool is_own_backing, const Config& config) {
  if (is_own_backing || memory->page_bytes() <= 2 * kMiB) return memory;
  BFC_ASSIGN_OR_RETURN(VirtualMemory* const usual, config.backing->OpenVirtualMemory(0, config.limit));
  return usual != nullptr && usual->page_bytes() < memory->page_bytes() ? usual : memory;
}

// Paged growth where it was asked for, or where nothing was and it will serve well.
absl::Status SettleGrowth(const Options& options, bool is_own_backing, Config& config) {
  config.growth = options.growth.value_or(Growth::kRegions);
  if (options.growth && options.growth != Growth::kPaged) return absl::OkStatus();
  BFC_ASSIGN_OR_RETURN(VirtualMemory* const memory,
                       config.backing->OpenVirtualMemory(options.page.value_or(0), config.limit));
  if (memory != nullptr) {
    BFC_ASSIGN_OR_RETURN(config.small_pages, OpenSmallPages(memory, is_own_backing, config));
  }
  if (options.growth) {
    if (memory == nullptr) {
      return absl::InvalidArgumentError(absl::StrCat("option growth: the ", config.backing_name,
                                                     " backing cannot be paged here; use regions or fixed"));
    }
    if (config.limit < memory->page_bytes()) {
      return absl::InvalidArgumentError("option limit: a paged pool needs at least one page of " +
                                        FormatBytes(memory->page_bytes()));
    }
    config.virtual_memory = memory;
    return absl::OkStatus();
  }

  // Rounding to whole pages would cost a small pool too much of its limit.
  constexpr uint64_t kFewestPages = 32;
  if (memory == nullptr) return absl::OkStatus();
  const uint64_t page = memory->page_bytes();
  if (config.limit % page != 0 && config.limit < kFewestPages * page) return absl::OkStatus();
  const uint64_t bytes = RoomyReservation(config.limit, page);
  const absl::StatusOr<uint64_t> address = memory->Reserve(bytes);
  if (!address.ok()) return absl::IsResourceExhausted(address.status()) ? absl::OkStatus() : address.status();
  config.growth = Growth::kPaged;
  config.virtual_memory = memory;
  config.reservation = {*address, bytes};
  return absl::OkStatus();
}

absl::Status SettleEnds(const Options& given, Options& options, Config& config) {
  config.two_ended = options.two_ended.value_or(false);
  if (!config.two_ended) return absl::OkStatus();
  // What the program asks for comes before BFC_OPTIONS.
  if (given.two_ended) options.growth = given.growth;
  if (options.growth.value_or(Growth::kFixed) != Growth::kFixed) {
    return absl::InvalidArgumentError("option two_ended needs growth=fixed, not " + NameOf(*options.growth));
  }
  options.growth = Growth::kFixed;
  return absl::OkStatus();
}

absl::Status SettleDebug(const Options& given, const Options& options, std::optional<BackingKind> kind,
                         Config& config) {
  config.debug = options.debug.value_or(false);
  if (!config.debug || kind == BackingKind::kSimulated) return absl::OkStatus();
  if (!kind) {
    if (!given.debug) return absl::OkStatus();  // BFC_OPTIONS must not break a program that never asked.
    return absl::InvalidArgumentError(
        "option debug writes to the memory, so with a backing of your own the option backing must say what kind it "
        "is; simulated leaves it untouched");
  }
  if (kind == BackingKind::kHost || kind == BackingKind::kPinned) {
    config.access = MakeHostAccess(config.poisons);
  } else {
    BFC_ASSIGN_OR_RETURN(config.access, MakeCudaAccess(*config.device));
  }
  return absl::OkStatus();
}

void SettleDumps(const Options& options, Config& config) {
  if (options.use_environment) config.dump_prefix = Variable("TF_BFC_MEMORY_DUMP");
  if (options.dump_dir) {
    config.dump_dir = *options.dump_dir;
  } else if (config.dump_prefix.empty()) {
    config.dump_dir = Variable("TMPDIR").empty() ? "/tmp" : Variable("TMPDIR");
  }
  config.max_dumps = options.max_dumps.value_or(kDefaultMaxDumps);
  config.max_logs = options.max_logs.value_or(kDefaultMaxLogs);
}

void SettleTracing(const Options& options, Config& config) {
  config.stacks = options.stacks.value_or(0);
  config.trace = options.trace.value_or("");
  config.trace_settings = {
      options.trace_with.value_or(TraceParts{.steps = true, .labels = true, .work = true, .streams = true}),
      std::chrono::duration<double>(options.trace_duration.value_or(std::chrono::nanoseconds(0))).count()};
  config.trace_events = options.trace_events.value_or(kDefaultTraceEvents);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Backing>> OpenBacking(const Options& options) {
  const BackingKind kind = options.backing.value_or(BackingKind::kHost);
  if (kind == BackingKind::kSimulated) {
    if (options.capacity || !NeedsCapacity(options)) return MakeSimulatedBacking(options.capacity);
    return MakeSimulatedBacking(kNominalCapacity);
  }
  if (options.capacity) return absl::InvalidArgumentError("option capacity is for backing=simulated; use limit");
  if (kind == BackingKind::kHost) return MakeHostBacking();
  return MakeCudaBacking(kind, options.device.value_or(0));
}

absl::StatusOr<Config> Configure(const Options& given, std::shared_ptr<Backing> backing,
                                 std::shared_ptr<Timeline> timeline) {
  BFC_ASSIGN_OR_RETURN(Options options, CompleteOptions(given));
  Config config{.backing = std::move(backing), .timeline = std::move(timeline)};
  const bool is_own_backing = config.backing != nullptr;
  // BFC_OPTIONS knows nothing of a user's backing.
  const std::optional<BackingKind> kind = is_own_backing ? given.backing : options.backing.value_or(BackingKind::kHost);
  if (!is_own_backing) {
    BFC_ASSIGN_OR_RETURN(config.backing, OpenBacking(options));
    // On a timeline of the user's, work goes on touching a block after its free.
    config.poisons = kind == BackingKind::kHost && config.timeline == nullptr && CanPoison();
    if (config.poisons) config.backing = MakeHostBacking(/*poisoned=*/true);
  }
  if (kind && IsCuda(*kind)) config.device = options.device.value_or(0);
  if (config.timeline == nullptr && config.device) {
    BFC_ASSIGN_OR_RETURN(config.timeline, MakeCudaTimeline(*config.device));
    config.legacy_handles = 2;  // Null and CU_STREAM_LEGACY.
  } else if (config.timeline == nullptr && kind) {
    config.timeline = std::make_shared<SimulatedTimeline>(/*busy=*/kind == BackingKind::kSimulated);
    config.legacy_handles = 1;
  }
  // Pinning more than the host has free would bring on the kernel's out-of-memory killer.
  config.keeps_to_free = kind == BackingKind::kPinned;

  config.backing_name = kind ? NameOf(*kind) : "custom";
  const std::string default_name =
      kind == BackingKind::kCuda ? absl::StrCat("GPU_", *config.device, "_bfc") : config.backing_name + "_bfc";
  config.name = ValidUtf8(options.name.value_or("").empty() ? default_name : *options.name);
  config.split = options.split.value_or(Split::kExact);
  config.history = options.history.value_or(kDefaultHistory);
  config.retry = options.retry.value_or(std::chrono::nanoseconds(0));
  config.keep_streams = options.keep_streams.value_or(false);
  SettleDumps(options, config);
  SettleTracing(options, config);
  BFC_RETURN_IF_ERROR(SettleEnds(given, options, config));
  BFC_RETURN_IF_ERROR(SettleDebug(given, options, kind, config));
  BFC_RETURN_IF_ERROR(SettleLimit(options, is_own_backing, config));
  BFC_RETURN_IF_ERROR(SettleGrowth(options, is_own_backing, config));
  return config;
}

}  // namespace bfc
