// Options with every default, percentage and environment variable settled, and the objects that they name.
#ifndef BFC_ALLOCATOR_CONFIG_H_
#define BFC_ALLOCATOR_CONFIG_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "allocator/backing/memory_access.h"
#include "bfc/backing.h"
#include "bfc/options.h"
#include "bfc/timeline.h"

namespace bfc {

struct TraceSettings {
  TraceParts parts;
  double seconds = 0;
};

struct Config {
  std::shared_ptr<Backing> backing;
  std::shared_ptr<Timeline> timeline;       // Null for a user's backing of no stated kind.
  VirtualMemory* virtual_memory = nullptr;  // Null unless paged.
  VirtualMemory* small_pages = nullptr;     // For the small zone. The same, unless its pages are large.
  AddressRange reservation;                 // Made already, unless empty. The pool must take it over.

  std::string name;
  std::string backing_name;
  std::optional<int> device;
  uint64_t limit = 0;
  uint64_t headroom = 0;
  Growth growth = Growth::kRegions;
  Split split = Split::kExact;
  uint64_t history = 0;
  std::chrono::nanoseconds retry{0};
  bool keeps_to_free = false;   // As in GrowthLimits.
  uint64_t legacy_handles = 0;  // As in HomeStream.
  bool keep_streams = false;
  bool two_ended = false;

  bool poisons = false;  // AddressSanitizer is told of every block.
  bool debug = false;
  std::shared_ptr<MemoryAccess> access;  // Null without `debug`, and where addresses have no memory.

  std::string dump_dir;     // Empty for none.
  std::string dump_prefix;  // TF_BFC_MEMORY_DUMP.
  uint64_t max_dumps = 0;
  uint64_t max_logs = 0;

  uint64_t stacks = 0;
  std::string trace;  // Empty for none.
  TraceSettings trace_settings;
  uint64_t trace_events = 0;
};

// `backing` and `timeline` are the user's own, or null.
absl::StatusOr<Config> Configure(const Options& options, std::shared_ptr<Backing> backing,
                                 std::shared_ptr<Timeline> timeline);

// The backing that the options name.
absl::StatusOr<std::shared_ptr<Backing>> OpenBacking(const Options& options);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_CONFIG_H_
