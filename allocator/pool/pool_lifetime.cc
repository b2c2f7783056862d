// How a pool is made and destroyed, and what it does around a fork.
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/dump/diagnosis.h"
#include "allocator/pool/pool.h"

namespace bfc {
namespace {

PoolState::Settings StateSettings(const PoolSetup& setup) {
  const Config& config = setup.config;
  return {
      .heap = {.classic_split = config.split == Split::kClassic,
               .two_ended = config.two_ended,
               .page_bytes = setup.paging.is_paged() ? setup.paging.pages->page_bytes() : 0},
      .history_entries = config.history,
      // The fast path leaves these four out, so that other pools pay nothing for them.
      .has_fast_path =
          !config.two_ended && !config.debug && !setup.traits.poisons && StreamOrder::CanWait(setup.timeline.get()),
  };
}

// For the steps of a destructor. The exception is a callback's or std::bad_alloc, and there is nobody left to tell.
void IgnoreExceptions(absl::FunctionRef<void()> step) {
  try {
    step();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Pool>> Pool::Create(const Options& options, Hooks hooks) {
  BFC_ASSIGN_OR_RETURN(const PoolSetup setup,
                       SetUpPool(options, {std::move(hooks.backing), std::move(hooks.timeline)}));
  std::unique_ptr<Pool> pool;
  // Once the pool has a Grower, the reservation is that one's to give back.
  absl::Cleanup unreserve = [&] {
    if (setup.paging.reservation.bytes == 0 || (pool != nullptr && pool->grower_ != nullptr)) return;
    OrNoHostMemory([&] { return setup.paging.pages->Unreserve(setup.paging.reservation); }).IgnoreError();
  };
  pool.reset(new Pool(setup, std::move(hooks)));
  BFC_RETURN_IF_ERROR(pool->Start());
  std::move(unreserve).Cancel();
  return pool;
}

Pool::Pool(PoolSetup setup, Hooks hooks)
    : state_(StateSettings(setup)),
      streams_(state_, setup.timeline.get(), setup.config.keep_streams, setup.traits.default_stream_handles),
      setup_(std::move(setup)),
      hooks_(std::move(hooks)),
      budget_(*setup_.backing, {setup_.config.limit, setup_.config.headroom, setup_.traits.must_stay_within_free}),
      notifier_(hooks_),
      reporter_(view()) {}

// The part of construction that can fail with a Status.
absl::Status Pool::Start() {
  if (config().debug) debugger_.emplace(state_, streams_, config(), setup_.access);
  if (setup_.paging.is_paged()) {
    MutexLock hold(budget_.lock());
    BFC_ASSIGN_OR_RETURN(grower_, MakePagedGrower(state_, budget_, setup_.paging));
  } else {
    grower_ = MakeRegionGrower(state_, budget_, /*fixed=*/config().growth == Growth::kFixed);
  }
  {
    SpinLockHolder hold(state_.lock());
    if (!state_.heap().ReserveRecords()) return NoHostMemory();
  }

  tracer_.emplace(state_, view());
  // The label table's lock is taken under the allocation lock, so its fork handler has to run after this pool's, which
  // it does if it was registered first. Constructing label_sources_ has made sure of that.
  fork_guard_.emplace([this] { PrepareFork(); }, [this](bool in_child) { FinishFork(in_child); });

  absl::Status taken;
  if (config().growth == Growth::kFixed) {
    WithGrowthLock([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock) {
      taken = grower_->AddRegionFor({kUnit}, /*may_release=*/false).status();
    });
  }
  if (taken.ok()) return tracer_->StartFromOptions();
  return {taken.code(),
          absl::StrCat("cannot take the fixed pool of ", FormatBytes(config().limit), ": ", taken.message())};
}

Pool::~Pool() {
  fork_guard_.reset();
  tracer_.reset();
  if (grower_ == nullptr || lost_memory_in_fork()) return;
  IgnoreExceptions([this] {
    if (debugger_) debugger_->CheckAll().IgnoreError();  // It prints the damage that it finds.
    ReportLeaks();
  });
  // Delivers the region events that an earlier callback's exception left in the queue.
  IgnoreExceptions([this] { WithGrowthLock([] {}); });
  IgnoreExceptions([this] {
    {
      // Leaking the memory is better than unmapping it under running work, or than invalidating a capture.
      MutexLock hold(budget_.lock());
      if (streams_.IsAnyCaptureOpen() || !streams_.AwaitEverything()) return;
    }
    grower_->ReleaseAll([this](AddressRange range) {
      if (hooks_.on_region_released) IgnoreExceptions([&] { hooks_.on_region_released(range); });
    });
  });
  IgnoreExceptions([this] { streams_.Close(); });
}

void Pool::ReportLeaks() const {
  {
    SpinLockHolder hold(state_.lock());
    if (state_.accounting().bytes_in_use() == 0 || config().max_logs == 0) return;
  }
  PrintError(LeakMessage(GetMemoryMap()));
}

// Holding the locks across the fork gives the child a pool in which no change is half made. A child that loses the
// memory may only free and dump, so for it the allocation lock is enough, and the fork need not wait for a driver call.
void Pool::PrepareFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (setup_.backing->survives_fork()) {
    if (debugger_) debugger_->mutex().lock();
    budget_.lock().lock();
    streams_.fences().lock().Acquire();
    notifier_.mutex().lock();
    reporter_.mutex().lock();
  }
  state_.lock().Acquire();
}

void Pool::FinishFork(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const bool survives = setup_.backing->survives_fork();
  if (in_child) state_.EnterForkedChild(survives);
  state_.lock().Release();
  if (survives) {
    reporter_.mutex().unlock();
    if (in_child) notifier_.EnterForkedChild();
    notifier_.mutex().unlock();
    streams_.fences().lock().Release();
    budget_.lock().unlock();
    if (debugger_) debugger_->mutex().unlock();
  }
  if (in_child) tracer_->AbandonAfterFork();
}

}  // namespace bfc
