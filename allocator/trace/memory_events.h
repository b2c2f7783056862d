// MemoryEventWriter: writes one allocator's history in the form that XProf's memory profile reads. docs/tracing.md
// lists the events and their stats.
//
// Events get strictly increasing times, because XProf sorts them by time. The writer works out the bytes in use from
// the events, so a block that was live before the trace must be added as an allocation. Not thread-safe.
#ifndef BFC_ALLOCATOR_TRACE_MEMORY_EVENTS_H_
#define BFC_ALLOCATOR_TRACE_MEMORY_EVENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "allocator/trace/xspace_builder.h"

namespace bfc {

inline constexpr std::string_view kHostPlane = "/host:CPU";
inline constexpr std::string_view kAllocationEvent = "MemoryAllocation";
inline constexpr std::string_view kDeallocationEvent = "MemoryDeallocation";
inline constexpr std::string_view kFailureEvent = "MemoryAllocationFailure";
// The stats of an event that bfc adds to XProf's own.
inline constexpr std::string_view kStreamStat = "stream";
inline constexpr std::string_view kAlreadyLiveStat = "already_live";
inline constexpr std::string_view kStackStat = "stack";
inline constexpr std::string_view kVerdictStat = "verdict";
inline constexpr std::string_view kLimitStat = "limit_bytes";  // On a failure, if there is a limit.
// Stats of the host plane. The first is always "bfc". The second is 1 if the history was recorded by another allocator
// and converted.
inline constexpr std::string_view kWriterStat = "memory_events_writer";
inline constexpr std::string_view kConvertedStat = "memory_events_converted";
// If some allocations or frees are missing, the XSpace has a warning that starts with this.
inline constexpr std::string_view kLostEventsWarning = "Memory events were lost";

struct MemoryEvent {
  enum class Kind : uint8_t { kAllocation, kDeallocation, kFailure };

  Kind kind = Kind::kAllocation;
  // This allocation was not recorded. It stands for a block that was live when the trace began.
  bool already_live = false;
  int64_t offset_ps = 0;
  uint64_t address = 0;
  uint64_t size = 0;  // With padding.
  uint64_t requested_size = 0;
  uint64_t step = 0;
  std::optional<uint64_t> stream;
  std::string_view line;  // The thread's name.
  std::string_view op;    // The owner's label.
  std::string_view stack;
  std::string_view verdict;  // Of a failure.
  uint64_t alignment = 256;
};

class MemoryEventWriter {
 public:
  // `space` must outlive the writer. With no `limit`, each event's `bytes_available` is 0. With `steps`, each event
  // carries its step, and the steps are drawn on a line of their own.
  MemoryEventWriter(XSpaceBuilder& space, std::string allocator_name, std::optional<uint64_t> limit, bool steps)
      : plane_(space.Plane(kHostPlane)), allocator_name_(std::move(allocator_name)), limit_(limit), steps_(steps) {
    plane_.SetStat({kWriterStat, std::string_view("bfc")});
  }

  // Add events in the order in which they happened. One whose offset is not after the previous one's is moved just past
  // it.
  void Add(const MemoryEvent& event);
  // Call it after the last event, to close the step that is still open.
  void Finish() { EndStep(last_ps_ + 1); }

  // An upper bound on one event's size in the file. It leaves out the call stack, which is stored once and shared.
  static uint64_t BytesAtMost(std::string_view allocator_name, std::string_view op) {
    return 320 + allocator_name.size() + op.size();
  }

 private:
  void EndStep(int64_t end_ps);

  XPlaneBuilder& plane_;
  const std::string allocator_name_;
  const std::optional<uint64_t> limit_;
  const bool steps_;
  int64_t last_ps_ = -1;
  uint64_t bytes_in_use_ = 0;
  uint64_t peak_bytes_in_use_ = 0;
  // The open step: its number, its start, and its highest use so far.
  std::optional<uint64_t> step_;
  int64_t step_start_ps_ = 0;
  uint64_t step_peak_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_TRACE_MEMORY_EVENTS_H_
