#include "allocator/tracer.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/exit_guard.h"
#include "allocator/base/folders.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/process.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/history/label_sweeper.h"
#include "allocator/survey.h"
#include "allocator/trace/recording.h"
#include "allocator/trace/trace_path.h"

namespace bfc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kNotes = 1 << 18;
constexpr uint64_t kFailureNotes = 1 << 12;
// Fit in an XSpace, however long their labels.
constexpr uint64_t kFewestKeptActions = 1 << 20;
constexpr uint64_t kDefaultStackInterval = 512 * kKiB;

}  // namespace

// Everything that a fork could leave locked, so that a child can drop it whole.
class Tracer::Session {
 public:
  Session(PoolState& state, const Config& config) : state_(state), config_(config) {}

  ~Session() {
    exit_guard_.reset();
    std::unique_lock hold(mutex_);
    if (!path_.empty()) SaveAndEnd();
    if (actions_ != nullptr) Halt();
    JoinTimer(hold);
  }

  absl::Status Start(const TraceSettings& settings, std::string path) {
    if (!(settings.seconds >= 0)) {
      return absl::InvalidArgumentError(
          absl::StrCat("a trace's duration must be 0 or more seconds, not ", settings.seconds));
    }
    std::thread earlier_timer;
    const absl::Cleanup join = [&earlier_timer] {
      if (earlier_timer.joinable()) earlier_timer.join();
    };
    const std::lock_guard hold(mutex_);
    if (actions_ != nullptr || finished_) {
      return absl::FailedPreconditionError(path_.empty() ? "a trace has been started already; stop it first"
                                                         : "the trace option has started a trace already");
    }
    auto actions = std::make_unique<EventRing<Action>>();
    const TraceParts& parts = settings.parts;
    NoteLog* const scopes = parts.labels ? OpenScopeLog() : nullptr;
    if (!actions->Open(config_.trace_events) || !state_.failure_log.Open(kFailureNotes) ||
        !state_.work_log.Open(kNotes) || !state_.retirement_log.Open(kNotes) || (parts.labels && scopes == nullptr)) {
      return absl::InternalError("the host has no memory for the trace's buffers");
    }
    actions->Prefault();
    start_ = {.parts = parts};
    if (parts.streams) start_.device = config_.backing->Properties();
    logs_ = {{{&state_.failure_log, &Recording::failures},
              {parts.work ? &state_.work_log : nullptr, &Recording::work},
              {parts.streams ? &state_.retirement_log : nullptr, &Recording::retirements},
              {scopes, &Recording::scopes}}};
    if (!path.empty()) exit_guard_.emplace([this] { SaveAtExit(); });
    std::string claimed = path.empty() ? "" : ClaimTracePath(path);

    began_ = Clock::now();
    // Longer than this is for ever, and would overflow the clock.
    constexpr double kLongestSeconds = 1e9;
    if (settings.seconds > 0 && settings.seconds < kLongestSeconds) {
      earlier_timer = std::move(timer_);
      try {
        timer_ =
            std::thread(&Session::Time, this, trace_number_, began_ + std::chrono::duration<double>(settings.seconds));
      } catch (const std::system_error& error) {
        return absl::InternalError(absl::StrCat("cannot start a thread to time the trace: ", error.what()));
      }
    }
    given_path_ = std::move(path);
    path_ = std::move(claimed);
    start_.start_unix_ns = UnixNanos();
    start_.start_ticks = Ticks();
    for (Log& log : logs_) {
      if (log.log == nullptr) continue;
      log.start = log.log->ring().appended();
      log.log->Listen();
    }
    if (parts.stacks && config_.stacks == 0) state_.SampleStacks(kDefaultStackInterval);
    actions_ = std::move(actions);
    SpinLockHolder pool_hold(state_.lock);
    first_action_ = state_.ring.actions() + 1;
    state_.actions = actions_.get();
    state_.UpdateGates();
    return absl::OkStatus();
  }

  absl::Status Stop(absl::FunctionRef<absl::Status(const std::string&)> deliver) {
    std::unique_lock hold(mutex_);
    BFC_RETURN_IF_ERROR(End());
    if (!finished_) return absl::FailedPreconditionError("no trace has been started");
    absl::Status status = finished_->ok() ? deliver(**finished_) : finished_->status();
    if (status.ok() || !finished_->ok()) {
      finished_.reset();
      path_.clear();
    }
    JoinTimer(hold);
    return status;
  }

  void SaveAfterFailure() {
    const std::lock_guard hold(mutex_);
    if (path_.empty() || actions_ == nullptr) return;
    if (saves_after_failures_++ >= std::max<uint64_t>(1, config_.max_dumps)) return;
    const uint64_t now = state_.ring.actions();
    if (Save(OrNoHostMemory([this] { return Serialize(); }))) saved_failure_ = now;
  }

  // Stops the collecting, in a way that is safe in a forked child too.
  void Silence() {
    for (Log& log : logs_) {
      if (log.log != nullptr && actions_ != nullptr) std::exchange(log.log, nullptr)->StopListening();
    }
    state_.SampleStacks(config_.stacks);
    SpinLockHolder pool_hold(state_.lock);
    state_.actions = nullptr;
    state_.UpdateGates();
  }

 private:
  struct Log {
    NoteLog* log = nullptr;
    std::vector<Note> Recording::* notes = nullptr;
    uint64_t start = 0;
  };

  void Time(uint64_t trace_number, std::chrono::time_point<Clock, std::chrono::duration<double, std::nano>> deadline) {
    std::unique_lock hold(mutex_);
    const auto when = std::chrono::time_point_cast<Clock::duration>(deadline);
    if (ended_.wait_until(hold, when, [&] { return trace_number_ != trace_number; })) return;
    path_.empty() ? End().IgnoreError() : SaveAndEnd();
  }

  void SaveAtExit() {
    const std::lock_guard hold(mutex_);
    if (!path_.empty()) SaveAndEnd();
  }

  // The rest needs the mutex.

  void JoinTimer(std::unique_lock<std::mutex>& hold) {
    std::thread timer = std::move(timer_);
    hold.unlock();
    if (timer.joinable()) timer.join();
  }

  // Works while the pool carries on: the map fixes the moment, and later entries are left out.
  Recording Collect() const {
    Recording trace = start_;
    trace.end = TakeMap(state_, config_);
    trace.end_ticks = Ticks();
    trace.length_ns = std::chrono::nanoseconds(Clock::now() - began_).count();
    const uint64_t total = trace.end.action_count + 1 - first_action_;
    trace.actions.reserve(std::min(total, actions_->capacity()));
    for (Action action;
         trace.actions.size() < total && actions_->Get(trace.end.action_count - trace.actions.size(), action);) {
      trace.actions.push_back(action);
    }
    std::reverse(trace.actions.begin(), trace.actions.end());
    trace.earlier_actions_lost = total - trace.actions.size();
    for (const Log& log : logs_) {
      uint64_t& lost = log.notes == &Recording::failures ? trace.failures_lost : trace.notes_lost;
      if (log.log != nullptr) trace.*log.notes = log.log->ring().Since(log.start, lost);
    }
    return trace;
  }

  absl::StatusOr<std::string> Serialize() const {
    // The rings move on meanwhile, and may lose the last use of a label that the copy has yet to name.
    const LabelReader reader;
    return SerializeRecording(Collect());
  }

  void Halt() {
    Silence();
    actions_.reset();
    ++trace_number_;
    ended_.notify_all();
  }

  // If the host has no memory to build the trace, it runs on, so that a later stop can have it.
  absl::Status End() {
    if (actions_ == nullptr) return absl::OkStatus();
    return OrNoHostMemory([this] {
      finished_ = Serialize();
      Halt();
      return absl::OkStatus();
    });
  }

  // Nobody is waiting for an error, so it is printed.
  bool Save(const absl::StatusOr<std::string>& space) {
    const absl::Status saved = !space.ok() ? space.status() : OrNoHostMemory([&] {
      // The buffer may have lost that failure by now, and its file is then the only record of it.
      if (saved_failure_ &&
          state_.ring.actions() - *saved_failure_ > std::min(config_.trace_events, kFewestKeptActions)) {
        path_ = ClaimTracePath(given_path_);
      }
      return WriteFileAtomically(path_, *space);
    });
    if (!saved.ok()) PrintError("the trace was not saved: ", ToStd(saved.message()));
    return saved.ok();
  }

  void SaveAndEnd() {
    if (const absl::Status ended = End(); !ended.ok()) {
      Halt();
      finished_ = ended;
    }
    Save(*std::exchange(finished_, std::nullopt));
    path_.clear();
  }

  PoolState& state_;
  const Config& config_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::thread timer_;
  uint64_t trace_number_ = 0;

  std::unique_ptr<EventRing<Action>> actions_;  // Null unless a trace is running.
  std::optional<absl::StatusOr<std::string>> finished_;
  std::string given_path_;
  std::string path_;                       // Empty unless the trace, running or finished, is the options'.
  std::optional<uint64_t> saved_failure_;  // The action count when `path_` was written for a failure.
  Recording start_;
  Clock::time_point began_;
  uint64_t first_action_ = 0;
  std::array<Log, 4> logs_;
  uint64_t saves_after_failures_ = 0;
  std::optional<ExitGuard> exit_guard_;
};

Tracer::Tracer(PoolState& state, const Config& config)
    : state_(state), config_(config), session_(std::make_unique<Session>(state, config)) {
  state_.SampleStacks(config_.stacks);
}

Tracer::~Tracer() = default;

absl::Status Tracer::StartFromOptions() {
  if (config_.trace.empty()) return absl::OkStatus();
  if (const int error = MakeParentFolders(config_.trace)) {
    return absl::ErrnoToStatus(error, "option trace: cannot write a trace to " + Quoted(config_.trace, PATH_MAX));
  }
  absl::StatusOr<std::string> path = PrepareTracePath(config_.trace, config_.name);
  if (!path.ok()) return {path.status().code(), absl::StrCat("option trace: ", path.status().message())};
  return session_->Start(config_.trace_settings, *std::move(path));
}

absl::Status Tracer::Start(const TraceSettings& settings) { return session_->Start(settings, ""); }

absl::Status Tracer::Stop(absl::FunctionRef<absl::Status(const std::string&)> deliver) {
  return session_->Stop(deliver);
}

void Tracer::SaveAfterFailure() { session_->SaveAfterFailure(); }

void Tracer::AbandonAfterFork() {
  // Its mutex may be held and its timer has no thread, so it cannot be destroyed.
  static auto* const abandoned = new std::vector<Session*>;
  abandoned->emplace_back(session_.release())->Silence();
  session_ = std::make_unique<Session>(state_, config_);
}

}  // namespace bfc
