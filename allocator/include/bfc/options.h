// An allocator's options. docs/options.md describes each one under its key.
//
// An option that is left empty takes its value from the environment variable BFC_OPTIONS, or else its
// default. These are plain values, and the functions are thread-safe.
#ifndef BFC_OPTIONS_H_
#define BFC_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace bfc {

enum class BackingKind { kHost, kCuda, kPinned, kManaged, kSimulated };
enum class Growth { kFixed, kRegions, kPaged };
enum class Split { kExact, kClassic };

// A number of bytes, or a share of the backing's capacity.
struct Size {
  Size(uint64_t bytes = 0) : bytes(bytes) {}  // NOLINT(google-explicit-constructor)

  static Size Percent(double percent) {
    Size size;
    size.percent = percent;
    return size;
  }

  uint64_t bytes;
  std::optional<double> percent;
};

// What a trace holds beyond allocations, frees and failures. Each is one of TraceOpts' switches.
struct TraceParts {
  bool steps = false;    // use_step_profiler
  bool labels = false;   // use_kernel_profiler
  bool work = false;     // use_extended_profiler
  bool streams = false;  // use_gpu_profiler
  bool stacks = false;   // use_sample_profiler
};

struct Options {
  std::optional<BackingKind> backing;
  std::optional<int> device;
  std::optional<std::string> name;
  std::optional<Size> limit;
  std::optional<Size> headroom;
  std::optional<Growth> growth;
  std::optional<Split> split;
  std::optional<uint64_t> history;
  std::optional<std::chrono::nanoseconds> retry;
  std::optional<std::string> dump_dir;
  std::optional<uint64_t> max_dumps;
  std::optional<uint64_t> max_logs;
  std::optional<uint64_t> page;
  std::optional<uint64_t> capacity;
  std::optional<bool> keep_streams;
  std::optional<uint64_t> stacks;
  std::optional<std::string> trace;
  std::optional<TraceParts> trace_with;
  std::optional<std::chrono::nanoseconds> trace_duration;
  std::optional<uint64_t> trace_events;
  std::optional<bool> two_ended;
  std::optional<bool> debug;

  // False ignores BFC_OPTIONS and TF_BFC_MEMORY_DUMP.
  bool use_environment = true;
};

// Parses "key=value,key=value". Keys that the text leaves out keep their values from `base`.
// An error names the key and says what is valid.
absl::StatusOr<Options> ParseOptions(std::string_view text, Options base = {});

// Reads "8GiB", "8G", "1.5 gb" or plain bytes. Every unit is a power of 1024.
absl::StatusOr<uint64_t> ParseBytes(std::string_view text);

// Lists every key and the values that it accepts, one key per line.
std::string DescribeOptions();

}  // namespace bfc

#endif  // BFC_OPTIONS_H_
