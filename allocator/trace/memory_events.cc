#include "allocator/trace/memory_events.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"

namespace bfc {
namespace {

// XProf reads these stats as int64 only.
XValue Signed(uint64_t value) { return static_cast<int64_t>(value); }

// An empty value makes the builder leave the stat out.
XValue ValueIf(bool present, XValue value) { return present ? value : XValue(); }

}  // namespace

void MemoryEventWriter::Add(const MemoryEvent& event) {
  using Kind = MemoryEvent::Kind;
  last_ps_ = std::max(event.offset_ps, last_ps_ + 1);
  // Steps are set per thread, and a thread that sets none has step 0. So that such threads do not cut the current step
  // short, only an allocation can start a new step, and step 0 can only be the first.
  const bool is_new_step = step_ != event.step && (event.step != 0 || !step_);
  if (steps_ && event.kind == Kind::kAllocation && !event.already_live && is_new_step) {
    EndStep(last_ps_);
    step_ = event.step;
    step_start_ps_ = last_ps_;
    step_peak_ = bytes_in_use_;
  }
  if (event.kind == Kind::kAllocation) bytes_in_use_ += event.size;
  if (event.kind == Kind::kDeallocation) bytes_in_use_ -= event.size;
  peak_bytes_in_use_ = std::max(peak_bytes_in_use_, bytes_in_use_);
  step_peak_ = std::max(step_peak_, bytes_in_use_);

  const std::string_view name = event.kind == Kind::kAllocation     ? kAllocationEvent
                                : event.kind == Kind::kDeallocation ? kDeallocationEvent
                                                                    : kFailureEvent;
  plane_.AddEvent(event.line, name, last_ps_, 0,
                  {
                      {"allocator_name", std::string_view(allocator_name_)},
                      {"bytes_reserved", Signed(0)},
                      {"bytes_allocated", Signed(bytes_in_use_)},
                      {"bytes_available", Signed(SaturatingSub(limit_.value_or(0), bytes_in_use_))},
                      {"peak_bytes_in_use", Signed(peak_bytes_in_use_)},
                      {"requested_bytes", Signed(event.requested_size)},
                      {"allocation_bytes", Signed(event.size)},
                      {"addr", ValueIf(event.kind != Kind::kFailure, Signed(event.address))},
                      {"tf_op", ValueIf(!event.op.empty(), event.op)},
                      {"id", ValueIf(steps_, Signed(event.step))},
                      {"group_id", ValueIf(steps_, Signed(event.step))},
                      {kStreamStat, ValueIf(event.stream.has_value(), event.stream.value_or(0))},
                      {"alignment", ValueIf(event.alignment > 256, event.alignment)},
                      {kAlreadyLiveStat, ValueIf(event.already_live, Signed(1))},
                      {kStackStat, ValueIf(!event.stack.empty(), event.stack), true},
                      {kLimitStat, ValueIf(event.kind == Kind::kFailure && limit_, limit_.value_or(0))},
                      {kVerdictStat, ValueIf(!event.verdict.empty(), event.verdict)},
                  });
}

void MemoryEventWriter::EndStep(int64_t end_ps) {
  if (!step_) return;
  const std::string name = absl::StrCat("Step ", *step_);
  // TensorFlow 2.19's trace viewer loses an event's own name, and shows `step_name`.
  plane_.AddEvent(
      "Steps", name, step_start_ps_, end_ps - step_start_ps_,
      {{"step_num", Signed(*step_)}, {"step_name", std::string_view(name)}, {"peak_bytes_in_use", Signed(step_peak_)}});
}

}  // namespace bfc
