// What a pool does between a miss and a failure: attempts, the pressure callback, waiting, the report.
#include <algorithm>
#include <bit>
#include <chrono>
#include <new>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/text.h"
#include "allocator/dump/diagnosis.h"
#include "allocator/miss.h"
#include "allocator/pool.h"

namespace bfc {
namespace {

using Clock = std::chrono::steady_clock;

// The pools whose callbacks this thread is inside, innermost first. Such a pool calls none again, so a callback that
// allocates cannot call itself without end, even by way of another pool's.
struct CallbackFrame {
  const Pool* pool;
  const CallbackFrame* outer;
};
thread_local const CallbackFrame* innermost_callback = nullptr;

bool IsInCallback(const Pool* pool) {
  const CallbackFrame* frame = innermost_callback;
  while (frame != nullptr && frame->pool != pool) frame = frame->outer;
  return frame != nullptr;
}

template <typename Callback, typename Argument>
auto Call(const Pool* pool, const Callback& callback, const Argument& argument) {
  const CallbackFrame frame = {pool, innermost_callback};
  innermost_callback = &frame;
  const absl::Cleanup leave = [&frame] { innermost_callback = frame.outer; };
  return callback(argument);
}

absl::Status OutOfMemoryError(absl::FunctionRef<std::string()> message) {
  try {
    return absl::ResourceExhaustedError(message());
  } catch (const std::bad_alloc&) {
    return UnexplainedOutOfMemory();
  }
}

// While one of these exists, every free wakes the pool's waiters.
class Waiter {
 public:
  explicit Waiter(PoolState& state) : state_(state) { Change(1); }
  ~Waiter() { Change(-1); }

  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;

  Clock::duration waited() const { return Clock::now() - start_; }

 private:
  void Change(int by) {
    SpinLockHolder hold(state_.lock);
    state_.waiters += by;
    state_.UpdateGates();
  }

  PoolState& state_;
  const Clock::time_point start_ = Clock::now();
};

// Another thread has freed since the attempt, when `in_use` bytes were in use. A report would blame
// the wrong cause, or a pool that has room.
bool HasRaced(const PoolState& state, const FailureReporter::Findings& findings, const Request& request,
              uint64_t in_use) {
  const Verdict verdict = Judge(findings.header, findings.usage);
  if (verdict == Verdict::kFull || verdict == Verdict::kTooLarge) return false;
  const BlockSpec& spec = request.spec;
  if (in_use + spec.size > findings.header.limit_bytes || findings.usage.bytes_in_use + spec.size <= in_use)
    return true;
  uint64_t largest = findings.usage.largest_free_bytes;
  if (state.heap.ends() != nullptr) {
    SpinLockHolder hold(state.lock);
    largest = LargestHoleOfEnd(state.heap, spec.upper);
  }
  return largest >= spec.size + spec.alignment - kUnit;
}

}  // namespace

absl::StatusOr<void*> Pool::Attempt(const Request& request, FailedRequest& failure) {
  absl::StatusOr<void*> block;
  absl::Cleanup free_if_a_callback_throws = [&] {
    OrNoHostMemory([&] { return Free(block.value_or(nullptr)); }).IgnoreError();
  };
  WithGrowthMutex([&] {
    block = OrNoHostMemory([&] {
      Miss miss(state_, *grower_, streams_, request);
      absl::StatusOr<void*> found = miss.Resolve();
      if (found.ok() && *found == nullptr) miss.Explain(failure);
      return found;
    });
  });
  std::move(free_if_a_callback_throws).Cancel();
  return block;
}

absl::StatusOr<void*> Pool::Serve(const Request& request) {
  // Unless the pool is simply full, room may also come from outside it, without a signal.
  constexpr std::chrono::nanoseconds kLookAgain = std::chrono::milliseconds(20);
  constexpr int kMostRaces = 64;

  const bool could_ever_fit = request.spec.size <= config_.limit;
  const bool has_callback = could_ever_fit && hooks_.on_pressure && !IsInCallback(this);
  uint64_t in_use_when_asked = UINT64_MAX;
  std::optional<Waiter> waiter;
  std::optional<Debugger::YieldLock> no_quarantine;
  for (int races = 0;;) {
    const uint32_t epoch = room_.epoch();
    FailedRequest failure = {
        .requested_bytes = request.bytes, .rounded_bytes = request.spec.size, .alignment = request.spec.alignment};
    const uint64_t in_use = [this] {
      SpinLockHolder hold(state_.lock);
      return state_.bytes_in_use;
    }();
    // Nothing that a miss can do would help a full pool, so it fails without a look at the growth mutex.
    const bool is_full = in_use + request.spec.size > config_.limit;
    if (!is_full) {
      absl::StatusOr<void*> block = Attempt(request, failure);
      if (!block.ok() || *block != nullptr) return block;
      if (debugger_ && !no_quarantine) {
        no_quarantine.emplace(*debugger_);
        continue;
      }
    }
    if (request.may_fail) break;

    // The callback is asked again only for as long as that lowers the bytes in use.
    if (has_callback && in_use < in_use_when_asked) {
      const bool again = Call(this, hooks_.on_pressure, request.bytes);
      in_use_when_asked = again ? in_use : 0;
      if (again) continue;
    }
    if (could_ever_fit && config_.retry.count() != 0) {
      if (!waiter) {
        waiter.emplace(state_);
        continue;
      }
      if (const std::chrono::nanoseconds left = config_.retry - waiter->waited(); left.count() > 0) {
        const WorkSpan span(state_.work_log, Note::Kind::kWaitForRoom, request.bytes);
        room_.Wait(epoch, is_full ? left : std::min(left, kLookAgain));
        continue;
      }
    }

    WorkSpan span(state_.work_log, Note::Kind::kReportFailure, request.bytes);
    FailureReporter::Findings findings = reporter_.Examine(std::move(failure), request.owner);
    if (findings.has_usage && HasRaced(state_, findings, request, in_use) && races++ < kMostRaces) {
      span.Cancel();
      continue;
    }
    waiter.reset();
    return Fail(request, findings, span);
  }
  CountFailure();
  return OutOfMemoryError([&] {
    return absl::StrCat(Printable(config_.name), " is out of memory: cannot allocate ", FormatBytes(request.bytes),
                        " for a request that may fail");
  });
}

absl::Status Pool::Fail(const Request& request, FailureReporter::Findings& findings, WorkSpan& span) {
  CountFailure();
  const OutOfMemory report = reporter_.Report(findings);
  span.End();
  TraceFailure(request, report.verdict, findings.header.action_count);
  if (hooks_.on_out_of_memory && !IsInCallback(this)) Call(this, hooks_.on_out_of_memory, report);
  if (report.verdict == Verdict::kUnknown) return UnexplainedOutOfMemory();
  return OutOfMemoryError([&] { return report.message; });
}

void Pool::TraceFailure(const Request& request, Verdict verdict, uint64_t action_count) {
  if (!state_.failure_log.is_on()) return;
  Note note = Note::Now(Note::Kind::kFailure, request.bytes, action_count);
  note.step = request.owner.step;
  note.label = request.owner.label;
  note.verdict = static_cast<uint16_t>(verdict);
  note.alignment_log2 = std::countr_zero(request.spec.alignment);
  state_.failure_log.Add(note);
  tracer_->SaveAfterFailure();
}

void Pool::CountFailure() {
  SpinLockHolder hold(state_.lock);
  ++state_.failures;
}

}  // namespace bfc
