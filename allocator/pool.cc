// A pool's life, and the operations that are neither allocations nor frees.
#include "allocator/pool.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/format.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/dump/diagnosis.h"
#include "allocator/dump/dump_writer.h"
#include "allocator/misuse.h"
#include "allocator/survey.h"
#include "allocator/trace/trace_path.h"

namespace bfc {

absl::StatusOr<std::unique_ptr<Pool>> Pool::Create(const Options& options, Hooks hooks) {
  BFC_ASSIGN_OR_RETURN(Config config, Configure(options, std::move(hooks.backing), std::move(hooks.timeline)));
  std::unique_ptr<Pool> pool;
  absl::Cleanup unreserve = [&] {
    if (config.reservation.bytes == 0 || (pool != nullptr && pool->grower_ != nullptr)) return;
    OrNoHostMemory([&] { return config.virtual_memory->Unreserve(config.reservation); }).IgnoreError();
  };
  pool.reset(new Pool(config, std::move(hooks)));
  BFC_RETURN_IF_ERROR(pool->Start());
  std::move(unreserve).Cancel();
  return pool;
}

Pool::Pool(Config config, Hooks hooks)
    : state_(config.split == Split::kClassic,
             config.virtual_memory != nullptr ? config.virtual_memory->page_bytes() : 0, config.history),
      config_(std::move(config)),
      hooks_(std::move(hooks)),
      streams_(state_, config_.timeline, config_.keep_streams, config_.legacy_handles),
      notifier_(hooks_),
      reporter_(state_, config_) {}

absl::Status Pool::Start() {
  if (config_.two_ended) state_.heap.MakeTwoEnded();
  if (config_.debug) debugger_.emplace(state_, config_, streams_);
  state_.Detour(PoolState::kSpecial, config_.two_ended || !streams_.can_wait() || config_.debug || config_.poisons);
  state_.UpdateGates();

  const GrowthLimits limits = {config_.limit, config_.headroom, config_.keeps_to_free};
  if (config_.growth == Growth::kPaged) {
    BFC_ASSIGN_OR_RETURN(grower_, MakePagedGrower(state_, *config_.backing, limits, *config_.virtual_memory,
                                                  *config_.small_pages, config_.reservation));
  } else {
    grower_ = MakeRegionGrower(state_, *config_.backing, limits, config_.growth == Growth::kFixed);
  }
  if (!state_.heap.ReserveRecords()) return NoHostMemory();

  tracer_.emplace(state_, config_);
  // The label table's lock is taken under a pool's, so its guard has to be the older. Making labels_ saw to that.
  fork_guard_.emplace([this] { PrepareFork(); }, [this](bool in_child) { FinishFork(in_child); });

  absl::Status taken;
  if (config_.growth == Growth::kFixed) WithGrowthMutex([&] { taken = grower_->Extend({kUnit}, false).status(); });
  if (taken.ok()) return tracer_->StartFromOptions();
  return {taken.code(),
          absl::StrCat("cannot take the fixed pool of ", FormatBytes(config_.limit), ": ", taken.message())};
}

Pool::~Pool() {
  fork_guard_.reset();
  tracer_.reset();
  if (grower_ == nullptr || state_.forked) return;
  const auto regardless = [](const auto& step) {
    try {
      step();
    } catch (...) {  // NOLINT(bugprone-empty-catch): a hook's or bad_alloc, with nobody left to tell.
    }
  };
  regardless([this] {
    if (debugger_) debugger_->CheckAll().IgnoreError();  // It prints what it finds.
    ReportLeaks();
  });
  regardless([this] { WithGrowthMutex([] {}); });  // Events that a callback's exception held up.
  regardless([&] {
    // Leaking is better than unmapping under running work, or than spoiling a capture.
    if (streams_.IsAnyCaptureOpen() || !streams_.AwaitEverything()) return;
    grower_->ReleaseAll([&](AddressRange range) {
      if (hooks_.on_region_released) regardless([&] { hooks_.on_region_released(range); });
    });
  });
  regardless([this] { streams_.Close(); });
}

void Pool::ReportLeaks() const {
  if (state_.bytes_in_use == 0 || config_.max_logs == 0) return;
  PrintError(LeakMessage(TakeMap(state_, config_)));
}

// A child that cannot use the memory takes only the locks of the paths that it is still allowed.
void Pool::PrepareFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (config_.backing->survives_fork()) {
    if (debugger_) debugger_->lock().Acquire();
    growth_mutex_.lock();
    streams_.fencer().lock().Acquire();
    notifier_.lock().Acquire();
    reporter_.lock().Acquire();
  }
  state_.lock.Acquire();
}

void Pool::FinishFork(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const bool survives = config_.backing->survives_fork();
  if (in_child) {
    state_.waiters = 0;
    state_.forked = !survives;
    state_.UpdateGates();
    if (!survives) state_.heap.LeakUnusedRecords();
  }
  state_.lock.Release();
  if (survives) {
    reporter_.lock().Release();
    if (in_child) notifier_.ForgetDeliverer();
    notifier_.lock().Release();
    streams_.fencer().lock().Release();
    growth_mutex_.unlock();
    if (debugger_) debugger_->lock().Release();
  }
  if (in_child) tracer_->AbandonAfterFork();
}

void Pool::WithGrowthMutex(absl::FunctionRef<void()> work) {
  std::unique_lock hold(growth_mutex_);
  work();
  const bool delivers = notifier_.Post(grower_->events());
  hold.unlock();
  if (delivers) notifier_.Deliver();
}

absl::Status Pool::RecordStream(const void* block, Stream stream) {
  if (state_.forked) return UsedAfterFork();
  return block == nullptr ? absl::OkStatus() : streams_.AddUse(reinterpret_cast<uint64_t>(block), stream);
}

absl::Status Pool::KeepStream(Stream stream) { return state_.forked ? UsedAfterFork() : streams_.Keep(stream); }

absl::Status Pool::ForgetStream(Stream stream) { return state_.forked ? UsedAfterFork() : streams_.Forget(stream); }

absl::StatusOr<Pool::BlockInfo> Pool::Describe(const void* block) const {
  const auto address = reinterpret_cast<uint64_t>(block);
  SpinLockHolder hold(state_.lock);
  const ChunkRef ref = state_.heap.FindLive(address);
  if (ref == kNoChunk) return NotALiveBlock(state_, "look up", address);
  const Chunk& chunk = state_.heap.chunks()[ref];
  return BlockInfo{chunk.size - chunk.live.padding, chunk.size, chunk.live.id};
}

void Pool::ClearStats() {
  SpinLockHolder hold(state_.lock);
  state_.allocs_when_cleared = state_.allocs;
  state_.frees_when_cleared = state_.frees();
  state_.failures = 0;
  state_.backing_calls = 0;
  state_.page_moves = 0;
  state_.peak_bytes_in_use = state_.bytes_in_use;
  state_.peak_pool_bytes = state_.pool_bytes;
  state_.largest_alloc_size = 0;
}

absl::StatusOr<uint64_t> Pool::Trim() {
  if (state_.forked) return UsedAfterFork();
  if (debugger_) debugger_->Flush();
  const auto trim = [this]() -> absl::StatusOr<uint64_t> {
    if (streams_.IsAnyCaptureOpen()) return 0;
    const StreamOrder::Freeze freeze(streams_);
    BFC_RETURN_IF_ERROR(streams_.Poll(StreamOrder::Scope::kAll));
    BFC_ASSIGN_OR_RETURN(const bool drained, streams_.Drain());
    return drained ? grower_->Trim() : 0;
  };
  absl::StatusOr<uint64_t> released;
  WithGrowthMutex([&] {
    WorkSpan span(state_.work_log, Note::Kind::kTrim, 0);
    released = OrNoHostMemory(trim);
    span.note.bytes = released.value_or(0);
  });
  return released;
}

absl::Status Pool::PinPages(const void* block) {
  if (state_.forked) return UsedAfterFork();
  const auto address = reinterpret_cast<uint64_t>(block);
  const std::lock_guard growth_hold(growth_mutex_);
  SpinLockHolder hold(state_.lock);
  const ChunkRef ref = state_.heap.FindLive(address);
  if (ref == kNoChunk) return NotALiveBlock(state_, "pin", address);
  grower_->pins().Add(address, state_.pages.Around({address, state_.heap.chunks()[ref].size}));
  return absl::OkStatus();
}

absl::Status Pool::UnpinPages(const void* block) {
  if (state_.forked) return UsedAfterFork();
  const auto address = reinterpret_cast<uint64_t>(block);
  const std::lock_guard hold(growth_mutex_);
  if (grower_->pins().Remove(address)) return absl::OkStatus();
  return absl::InvalidArgumentError(Formatted("cannot unpin %#x: no block at that address was pinned", address));
}

absl::Status Pool::GrantPeerAccess(int device) {
  if (state_.forked) return UsedAfterFork();
  if (config_.virtual_memory == nullptr) {
    return absl::FailedPreconditionError(
        "only a paged pool needs peer access granted; for regions, use cudaDeviceEnablePeerAccess");
  }
  const std::lock_guard hold(growth_mutex_);
  BFC_RETURN_IF_ERROR(config_.virtual_memory->GrantAccess(device));
  return config_.small_pages != config_.virtual_memory ? config_.small_pages->GrantAccess(device) : absl::OkStatus();
}

absl::Status Pool::DumpMemoryMap(const std::string& path) const {
  return WriteMemoryDump(TakeMap(state_, config_), path, FileAccess::kUsual);
}

absl::Status Pool::StopTrace(const std::string& place) {
  return StopTrace([&](const std::string& space) {
    BFC_ASSIGN_OR_RETURN(const std::string path, PrepareTracePath(place, config_.name));
    return WriteFileAtomically(path, space);
  });
}

absl::Status Pool::Validate() {
  if (state_.forked) return UsedAfterFork();
  {
    const std::lock_guard hold(growth_mutex_);
    BFC_RETURN_IF_ERROR(ValidateState(state_, config_));
  }
  if (!debugger_) return absl::OkStatus();
  BFC_RETURN_IF_ERROR(debugger_->CheckAll());
  return debugger_->TakeDamage();
}

}  // namespace bfc
