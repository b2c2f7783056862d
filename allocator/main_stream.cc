#include "allocator/main_stream.h"

namespace bfc {
namespace {

// Long enough that streams which take turns leave the heap divided, and short against a training step.
constexpr uint64_t kRunToUnite = 64;
// The work that one request does towards a change of home.
constexpr uint64_t kSeparationsPerRequest = 4;
constexpr uint64_t kRejoinsPerRequest = 16;
// A few microseconds' worth.
constexpr uint64_t kHolesPerSlice = 64;

}  // namespace

bool MainStream::MayBeHome(const TrackedStream& source) const {
  return enabled_ && !frozen_ && source.key.capture == 0 && !source.forgotten;
}

void MainStream::Review(TrackedStream* source) {
  Heap& heap = state_.heap;
  const bool has_run = source != nullptr && run_ >= kRunToUnite && MayBeHome(*source);
  if (!Is(source)) {
    Divide();
    if (has_run && !heap.SeparateSome(kSeparationsPerRequest)) return;
    if (heap.merged().bytes() != 0) return;
    if (has_run || source_ != nullptr) SetHome(has_run ? source : nullptr);
  }
  if (has_run || heap.is_merging()) Reunite();
}

void MainStream::ConsiderFirst(TrackedStream& source) {
  if (!MayBeHome(source) || state_.heap.lists()[source.list].bytes != 0) return;
  if (requester_.value_or(source.key) != source.key) return;
  SetHome(&source);
  Reunite();
}

void MainStream::SetHome(TrackedStream* source) {
  source_ = source;
  state_.heap.Settle(source != nullptr ? source->list : kCommonList, state_.ring.actions());
  state_.UpdateGates();
}

void MainStream::Divide() {
  if (!state_.heap.is_merging()) return;
  state_.heap.SetMerging(false);
  state_.ScheduleTidying();
  Publish(false);
}

void MainStream::Reunite() {
  if (source_ == nullptr || source_->forgotten) return;
  state_.heap.SetMerging(true);
  Publish(state_.heap.RejoinSome(kRejoinsPerRequest));
}

void MainStream::Publish(bool is_whole) {
  state_.whole_home = is_whole ? source_ : nullptr;
  const bool is_legacy = is_whole && source_->kept && source_->stream.handle < legacy_handles_;
  state_.home_handles.store(is_legacy ? legacy_handles_ : 0, std::memory_order_relaxed);
  state_.UpdateGates();
}

void MainStream::SeparateSome() {
  Heap& heap = state_.heap;
  if (source_ == nullptr || heap.is_merging()) return;
  if (heap.SeparateSome(kHolesPerSlice) && heap.merged().bytes() == 0) SetHome(nullptr);
}

bool MainStream::SeparateAll() {
  for (Heap& heap = state_.heap; source_ != nullptr; state_.yield()()) {
    if (!heap.SeparateSome(kHolesPerSlice)) return false;
    if (heap.merged().bytes() == 0) SetHome(nullptr);
  }
  return true;
}

void MainStream::SettleIfFinished(bool stay_home) {
  const Heap& heap = state_.heap;
  if (source_ == nullptr || heap.is_merging() || source_->completed < heap.merged().latest()) return;
  if (state_.retirement_log.is_on() && heap.merged().bytes() != 0) {
    // Only a running trace pays for this walk.
    const Chunks chunks = heap.chunks();
    for (ChunkRef ref = kRefStride; uint64_t{ref} * 8 < heap.record_bytes(); ref += kRefStride) {
      if (chunks[ref].tag == kCommonList && heap.merged().IsMixed(chunks[ref])) {
        state_.TraceRetirement(chunks[ref].address, chunks[ref].size);
      }
    }
  }
  SetHome(stay_home ? source_ : nullptr);
}

}  // namespace bfc
