#include "allocator/history/label_sweeper.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/base/macros.h"
#include "absl/base/thread_annotations.h"
#include "allocator/base/fork_guard.h"
#include "allocator/base/mutex.h"
#include "allocator/history/label_table.h"

namespace bfc {
namespace {

class Sweeper {
 public:
  static Sweeper& Get() {
    static auto* const sweeper = new Sweeper;
    return *sweeper;
  }

  void Add(const LabelSource::Scan* source) ABSL_LOCKS_EXCLUDED(lock_) {
    MutexLock hold(lock_);
    sources_.push_back(source);
  }

  void Remove(const LabelSource::Scan* source) ABSL_LOCKS_EXCLUDED(lock_) {
    MutexLock hold(lock_);
    const auto found = std::ranges::find(sources_, source);
    ABSL_ASSERT(found != sources_.end());
    const size_t index = found - sources_.begin();
    sources_.erase(found);
    // The later sources have moved down, so a scan that is under way has to follow them.
    if (phase_ != Phase::kScanning) return;
    if (index == source_index_) position_ = 0;
    if (index < source_index_) --source_index_;
  }

  uint64_t BeginReading() ABSL_LOCKS_EXCLUDED(lock_) {
    MutexLock hold(lock_);
    ++new_readers_;
    return era_;
  }

  // A reader of any earlier era than these two began before a fork, and is no longer counted.
  void EndReading(uint64_t era) ABSL_LOCKS_EXCLUDED(lock_) {
    MutexLock hold(lock_);
    if (era == era_) --new_readers_;
    if (era + 1 == era_) --old_readers_;
  }

  // A thread that finds another one stepping goes on without a step of its own. Each step deals with hundreds of
  // labels, so the sweep still outruns the making of new ones.
  void Step() ABSL_LOCKS_EXCLUDED(lock_) {
    if (!lock_.try_lock()) return;
    if (phase_ == Phase::kIdle && table_.entries() >= due_at_entries_) {
      steps_ = 0;
      Enter(Phase::kNominating);
    }
    if (phase_ == Phase::kNominating) {
      Nominate();
    } else if (phase_ == Phase::kScanning) {
      Scan();
    } else if (phase_ == Phase::kReclaiming && old_readers_ == 0) {
      Reclaim();
    }
    lock_.unlock();
  }

 private:
  enum class Phase { kIdle, kNominating, kScanning, kReclaiming };

  // The table grows by at least this many entries between two sweeps.
  static constexpr uint32_t kLeastNewLabels = 4096;

  void Enter(Phase phase) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    phase_ = phase;
    source_index_ = 0;
    position_ = 0;
  }

  void Advance(uint64_t positions) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    position_ += positions;
    ++steps_;
  }

  void Nominate() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    if (!table_.NominateUnheld(position_, LabelSlice::kLength)) return Enter(Phase::kScanning);
    Advance(LabelSlice::kLength);
  }

  void Scan() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    if (source_index_ == sources_.size()) {
      // A reader that begins from now on can copy only ids that the scan has kept, or newer ones.
      ABSL_ASSERT(old_readers_ == 0);
      old_readers_ = std::exchange(new_readers_, 0);
      ++era_;
      return Enter(Phase::kReclaiming);
    }
    LabelSlice slice = {.first = position_};
    const ScanResult result = (*sources_[source_index_])(slice);
    if (result == ScanResult::kBusy) return;
    table_.Keep(slice.ids);
    Advance(LabelSlice::kLength);
    if (result == ScanResult::kMore) return;
    ++source_index_;
    position_ = 0;
  }

  void Reclaim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    // Freeing a name costs more than looking at one, so these steps cover fewer slots.
    constexpr uint32_t kSlots = LabelSlice::kLength / 4;
    if (table_.ReclaimNominated(position_, kSlots)) return Advance(kSlots);
    // The longer this sweep took, the later the next one starts, so that most new labels pay for no step. But it starts
    // in time to finish before the table is full.
    const uint64_t entries = table_.entries();
    const uint64_t wait = std::max<uint64_t>({kLeastNewLabels, entries / 2, 4 * steps_});
    due_at_entries_ = std::min<uint64_t>(entries + wait, LabelTable::kMostEntries / 8 * 7);
    Enter(Phase::kIdle);
  }

  void FinishFork(bool in_child) ABSL_UNLOCK_FUNCTION(lock_) {
    if (in_child) {
      // The threads that were reading do not exist here, and a sweep would wait for them for ever.
      new_readers_ = 0;
      old_readers_ = 0;
      era_ += 2;
    }
    lock_.unlock();
  }

  // This comes before `fork_guard_`, so that the table's guard is the older. A fork then takes the two locks in the
  // same order as a step does.
  LabelTable& table_ = LabelTable::Get();

  Mutex lock_;
  std::vector<const LabelSource::Scan*> sources_ ABSL_GUARDED_BY(lock_);  // Oldest first.

  // Where the running sweep has got to. `position_` is in the source being scanned or, in other phases, in the table.
  Phase phase_ ABSL_GUARDED_BY(lock_) = Phase::kIdle;
  size_t source_index_ ABSL_GUARDED_BY(lock_) = 0;
  uint64_t position_ ABSL_GUARDED_BY(lock_) = 0;
  uint64_t steps_ ABSL_GUARDED_BY(lock_) = 0;
  // The next sweep starts when the table has this many entries.
  uint64_t due_at_entries_ ABSL_GUARDED_BY(lock_) = LabelTable::kPermanent + kLeastNewLabels;

  // An era ends when a sweep has scanned its last source. That sweep waits only for the readers of the era that has
  // ended, so a stream of new readers cannot starve it. `old_readers_` is 0 in every phase but kReclaiming.
  uint64_t era_ ABSL_GUARDED_BY(lock_) = 0;
  uint64_t new_readers_ ABSL_GUARDED_BY(lock_) = 0;
  uint64_t old_readers_ ABSL_GUARDED_BY(lock_) = 0;

  ForkGuard fork_guard_{[this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.lock(); },
                        [this](bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS { FinishFork(in_child); }};
};

// If the sweeper or the table were made on first use, a fork while another thread was making it would leave the child
// waiting for ever.
[[maybe_unused]] const Sweeper& made_at_load = Sweeper::Get();

}  // namespace

LabelSource::LabelSource(Scan scan) : scan_(std::move(scan)) { Sweeper::Get().Add(&scan_); }

LabelSource::~LabelSource() { Sweeper::Get().Remove(&scan_); }

LabelReadGuard::LabelReadGuard() : era_(Sweeper::Get().BeginReading()) {}

LabelReadGuard::~LabelReadGuard() { Sweeper::Get().EndReading(era_); }

void SweepLabels() { Sweeper::Get().Step(); }

}  // namespace bfc
