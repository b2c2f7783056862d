#include "allocator/history/label_sweeper.h"

#include <utility>
#include <vector>

#include "allocator/base/fork_guard.h"
#include "allocator/base/spin_lock.h"
#include "allocator/history/label_table.h"

namespace bfc {
namespace {

class Sweeper {
 public:
  static Sweeper& Get() {
    static auto* const sweeper = new Sweeper;
    return *sweeper;
  }

  void Add(const LabelSource::Scan* source) {
    SpinLockHolder hold(lock_);
    sources_.push_back(source);
  }

  void Remove(const LabelSource::Scan* source) {
    SpinLockHolder hold(lock_);
    const auto found = std::ranges::find(sources_, source);
    const size_t index = found - sources_.begin();
    sources_.erase(found);
    if (phase_ != Phase::kScanning) return;
    if (index == source_) position_ = 0;
    if (index < source_) --source_;
  }

  uint64_t BeginReading() {
    SpinLockHolder hold(lock_);
    ++new_readers_;
    return era_;
  }

  void EndReading(uint64_t era) {
    SpinLockHolder hold(lock_);
    if (era == era_) --new_readers_;
    if (era + 1 == era_) --old_readers_;
  }

  // A thread that finds another at work goes on without a step. A step does hundreds of labels' worth, so the sweep
  // still keeps ahead.
  void Step() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (!lock_.TryAcquire()) return;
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
    lock_.Release();
  }

 private:
  enum class Phase { kIdle, kNominating, kScanning, kReclaiming };

  static constexpr uint32_t kLeastNewLabels = 4096;

  void Enter(Phase phase) {
    phase_ = phase;
    source_ = 0;
    position_ = 0;
  }

  void Advance(uint64_t positions) {
    position_ += positions;
    ++steps_;
  }

  void Nominate() {
    if (!table_.NominateUnheld(position_, LabelSlice::kLength)) return Enter(Phase::kScanning);
    Advance(LabelSlice::kLength);
  }

  void Scan() {
    if (source_ == sources_.size()) {
      // A reader that begins from now on can copy only ids that the scan has kept, or newer ones.
      old_readers_ = std::exchange(new_readers_, 0);
      ++era_;
      return Enter(Phase::kReclaiming);
    }
    LabelSlice slice = {.first = position_};
    const ScanResult result = (*sources_[source_])(slice);
    if (result == ScanResult::kBusy) return;
    table_.Keep(slice.ids);
    Advance(LabelSlice::kLength);
    if (result == ScanResult::kMore) return;
    ++source_;
    position_ = 0;
  }

  void Reclaim() {
    // Freeing a name costs more than looking at one.
    constexpr uint32_t kSlots = LabelSlice::kLength / 4;
    if (table_.ReclaimNominated(position_, kSlots)) return Advance(kSlots);
    // The longer a sweep takes, the rarer it is, so that most new labels pay for no step.
    const uint64_t entries = table_.entries();
    const uint64_t wait = std::max<uint64_t>({kLeastNewLabels, entries / 2, 4 * steps_});
    due_at_entries_ = std::min<uint64_t>(entries + wait, LabelTable::kMostEntries / 8 * 7);
    Enter(Phase::kIdle);
  }

  void FinishFork(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (in_child) {
      // The threads that were reading do not exist here, and a sweep would wait for them for ever.
      new_readers_ = 0;
      old_readers_ = 0;
      era_ += 2;
    }
    lock_.Release();
  }

  // Comes before the guard, so that a fork takes the two locks in the order that a step does.
  LabelTable& table_ = LabelTable::Get();

  SpinLock lock_;  // Guards the rest.
  std::vector<const LabelSource::Scan*> sources_;
  Phase phase_ = Phase::kIdle;
  size_t source_ = 0;
  uint64_t position_ = 0;  // In the table, or in that source.
  uint64_t steps_ = 0;
  uint64_t due_at_entries_ = LabelTable::kPermanent + kLeastNewLabels;
  // An era ends with each scan. A sweep waits only for the readers of the last one, so new ones cannot starve it.
  uint64_t era_ = 0;
  uint64_t new_readers_ = 0;
  uint64_t old_readers_ = 0;
  ForkGuard fork_guard_{[this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.Acquire(); },
                        [this](bool in_child) { FinishFork(in_child); }};
};

// A fork while another thread was making it, or the table, would leave the child waiting.
[[maybe_unused]] const Sweeper& made_at_load = Sweeper::Get();

}  // namespace

LabelSource::LabelSource(Scan scan) : scan_(std::move(scan)) { Sweeper::Get().Add(&scan_); }

LabelSource::~LabelSource() { Sweeper::Get().Remove(&scan_); }

LabelReader::LabelReader() : era_(Sweeper::Get().BeginReading()) {}

LabelReader::~LabelReader() { Sweeper::Get().EndReading(era_); }

void SweepLabels() { Sweeper::Get().Step(); }

}  // namespace bfc
