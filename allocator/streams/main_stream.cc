#include "allocator/streams/main_stream.h"

#include "absl/base/macros.h"

namespace bfc {
namespace {

// Long enough that streams which take turns do not keep displacing each other, and short against a training step.
constexpr uint64_t kRunToBecomeMain = 64;
// The work that one request does towards a change of main stream.
constexpr uint64_t kSeparationsPerRequest = 4;
constexpr uint64_t kMergesPerRequest = 16;
// A few microseconds' worth.
constexpr uint64_t kHolesPerSlice = 64;

}  // namespace

bool MainStream::MayBecomeMain(const TrackedStream& tracked) const {
  return enabled_ && !frozen_ && tracked.key.capture == 0 && !tracked.forgotten();
}

void MainStream::AdaptTo(TrackedStream* requester) {
  Heap& heap = state_.heap();
  const bool has_run = requester != nullptr && run_length_ >= kRunToBecomeMain && MayBecomeMain(*requester);
  if (!Is(requester)) {
    StopMerging();
    // The old main stream can be replaced only once none of its frees is left in the common holes.
    if (has_run && !heap.SeparateSome(kSeparationsPerRequest)) return;
    if (heap.merged().bytes() != 0) return;
    if (has_run || stream_ != nullptr) SetMain(has_run ? requester : nullptr);
  }
  if (has_run || heap.is_merging()) ResumeMerging();
}

// A stream need not earn its place with a run if nobody else is making requests and it has no frees waiting.
void MainStream::ConsiderAsFirst(TrackedStream& tracked) {
  if (!MayBecomeMain(tracked) || state_.heap().lists()[tracked.list].bytes != 0) return;
  if (last_requester_.value_or(tracked.key) != tracked.key) return;
  SetMain(&tracked);
  ResumeMerging();
}

void MainStream::SetMain(TrackedStream* tracked) {
  ABSL_ASSERT(fully_merged_ == nullptr);
  stream_ = tracked;
  state_.heap().SetMainList(tracked != nullptr ? tracked->list : kCommonList, state_.now());
  state_.gate().SetHasMainStream(tracked != nullptr);
}

void MainStream::StopMerging() {
  if (!state_.heap().is_merging()) return;
  state_.heap().SetMerging(false);
  state_.SchedulePoll();
  SetFullyMerged(false);
}

void MainStream::ResumeMerging() {
  if (stream_ == nullptr || stream_->forgotten()) return;
  state_.heap().SetMerging(true);
  SetFullyMerged(state_.heap().MergeSome(kMergesPerRequest));
}

void MainStream::SetFullyMerged(bool is_fully_merged) {
  fully_merged_ = is_fully_merged ? stream_ : nullptr;
  const bool is_default_stream = is_fully_merged && stream_->kept() && stream_->stream.handle < default_stream_handles_;
  state_.gate().SetMainStreamHandles(is_default_stream ? default_stream_handles_ : 0);
}

void MainStream::SeparateSome() {
  Heap& heap = state_.heap();
  if (stream_ == nullptr || heap.is_merging()) return;
  if (heap.SeparateSome(kHolesPerSlice) && heap.merged().bytes() == 0) SetMain(nullptr);
}

bool MainStream::SeparateAll() {
  ABSL_ASSERT(frozen_);
  Heap& heap = state_.heap();
  const auto yield = state_.yield();
  while (stream_ != nullptr) {
    ABSL_ASSERT(!heap.is_merging());
    if (!heap.SeparateSome(kHolesPerSlice)) return false;
    if (heap.merged().bytes() == 0) SetMain(nullptr);
    yield();
  }
  return true;
}

void MainStream::RetireIfFinished(bool stay_main) {
  const Heap& heap = state_.heap();
  if (stream_ == nullptr || heap.is_merging() || stream_->completed() < heap.merged().latest()) return;
  if (state_.logs().retirements.has_listeners() && heap.merged().bytes() != 0) {
    // Retiring takes constant time. Only a running trace pays for this walk, to learn which ranges it covers.
    const Chunks chunks = heap.chunks();
    for (ChunkRef ref = kRefStride; uint64_t{ref} * 8 < heap.record_bytes(); ref += kRefStride) {
      if (chunks[ref].is_common_hole() && heap.merged().IsMixed(chunks[ref])) {
        state_.LogRetirement(chunks[ref].address, chunks[ref].size);
      }
    }
  }
  SetMain(stay_main ? stream_ : nullptr);
}

}  // namespace bfc
