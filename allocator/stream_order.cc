// StreamOrder's half that puts frees into lists. stream_reclaim.cc takes them out.
#include "allocator/stream_order.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/status_macros.h"
#include "allocator/misuse.h"

namespace bfc {
namespace {

void Include(StreamSet& sources, TrackedStream& source) {
  if (std::find(sources.begin(), sources.end(), &source) == sources.end()) sources.push_back(&source);
}

}  // namespace

TrackedStream& StreamOrder::SourceFor(Stream stream, StreamKey key) {
  if (TrackedStream* known = state_.sources.Find(key)) return *known;
  const Timeline::HandleKind kind = fencer_.timeline()->KindOf(stream);
  const bool kept =
      kind == Timeline::HandleKind::kPermanent || (keep_streams_ && kind == Timeline::HandleKind::kOrdinary);
  state_.heap.OpenList(state_.sources.last_list() + 1);
  return state_.sources.Add(key, stream, kept && can_wait_, nullptr);
}

// Stands for a stream that can be neither named nor fenced. Only a wait for the whole device ends its frees.
TrackedStream& StreamOrder::Stranger() {
  constexpr StreamKey kKey = {kForever, kForever};
  if (TrackedStream* known = state_.sources.Find(kKey)) return *known;
  state_.heap.OpenList(state_.sources.last_list() + 1);
  return state_.sources.Add(kKey, Stream(), false, nullptr);
}

absl::Status StreamOrder::Follow(Stream stream, StreamKey key) {
  SpinLockHolder fence_hold(fencer_.lock());
  return FollowLocked(stream, key);
}

absl::Status StreamOrder::FollowLocked(Stream stream, StreamKey key) {
  if (key.capture == 0) return absl::OkStatus();
  {
    SpinLockHolder hold(state_.lock);
    if (state_.sources.Find(key) != nullptr) return absl::OkStatus();
  }
  BFC_ASSIGN_OR_RETURN(std::unique_ptr<Capture> capture, fencer_.timeline()->Follow(stream));
  SpinLockHolder hold(state_.lock);
  state_.heap.OpenList(state_.sources.last_list() + 1);
  state_.sources.Add(key, stream, false, std::move(capture));
  may_have_open_capture_ = true;
  return absl::OkStatus();
}

// A block cut from a stream's list may still be under that stream's earlier work, even if its new
// owner never used it. The list may have changed hands since, which only makes the answer cautious.
TrackedStream* StreamOrder::UnfinishedOrigin(const Chunk& block) const {
  const StreamSet& sources = state_.sources.SourcesOf(block.list());
  if (sources.size() != 1 || sources.front()->capture != nullptr) return nullptr;
  return sources.front()->completed < sources.front()->last_free ? sources.front() : nullptr;
}

StreamSet StreamOrder::SourcesOfFree(const Chunk& block, std::optional<Stream> stream, StreamKey key) {
  StreamTable::Uses uses;
  if ((block.tag & kMultiStreamTag) != 0) uses = state_.sources.UsesOf(block.address);
  std::erase_if(uses.sources, [](const TrackedStream* source) { return source->completed == kForever; });
  if (stream) Include(uses.sources, SourceFor(*stream, key));
  if (key.capture != uses.born_in_capture && key.capture != 0) {
    // Work queued before the capture began may use the block too, and no fence can be placed now.
    TrackedStream* kept = state_.sources.FindKept(*stream);
    Include(uses.sources, kept != nullptr ? *kept : Stranger());
  }
  return uses.sources;
}

// Moving the newest mark on would put off a free that nothing can hurry.
absl::Status StreamOrder::MakeRoomForMark(TrackedStream& source) {
  if (source.marks.size() < source.most_marks) return absl::OkStatus();
  BFC_ASSIGN_OR_RETURN(const uint64_t completed, fencer_.Advance(source));
  {
    SpinLockHolder hold(state_.lock);
    source.completed = completed;
  }
  const size_t most = std::max(TrackedStream::kUsualMarks, 2 * source.marks.size());
  source.marks.reserve(most + 1);
  source.most_marks = most;
  return absl::OkStatus();
}

// For the same reason, only frees behind one fence may merge.
void StreamOrder::SealEarlierFrees(FreeListId list, const StreamSet& sources,
                                   const std::vector<FenceManager::Fence>& fences) {
  const uint64_t now = state_.ring.actions();
  if (sources.size() > 1) state_.heap.Seal(list, now);
  for (size_t i = 0; i < fences.size(); ++i) {
    const TrackedStream& source = *sources[i];
    if (source.marks.empty() || source.marks.back().fence != fences[i]) state_.heap.Seal(source.list, now);
  }
}

absl::Status StreamOrder::Free(uint64_t address, std::optional<Stream> stream, StreamKey key) {
  SpinLockHolder fence_hold(fencer_.lock());
  Heap& heap = state_.heap;
  if (stream) BFC_RETURN_IF_ERROR(FollowLocked(*stream, key));
  StreamSet sources;
  {
    SpinLockHolder hold(state_.lock);
    const ChunkRef ref = heap.FindLive(address);
    if (ref == kNoChunk) return NotALiveBlock(state_, "free", address);
    sources = SourcesOfFree(heap.chunks()[ref], stream, key);
  }

  // A stream that is not kept may be destroyed as soon as this call returns, so it is fenced now.
  std::vector<FenceManager::Fence> fences(sources.size());
  const absl::Cleanup recycle = [&] {
    for (const FenceManager::Fence fence : fences) fencer_.Recycle(fence);
  };
  for (size_t i = 0; i < sources.size(); ++i) {
    const TrackedStream& source = *sources[i];
    if (source.kept || source.forgotten || source.key.capture != 0) continue;
    if (!can_wait_) BFC_RETURN_IF_ERROR(MakeRoomForMark(*sources[i]));
    const bool is_own = stream && source.key == key;
    BFC_ASSIGN_OR_RETURN(fences[i], is_own ? fencer_.Record(*stream) : fencer_.RecordIfSame(source));
    if (fences[i] == 0) {
      // Only a wait for the whole device can end this free, and that must not come during a capture.
      BFC_ASSIGN_OR_RETURN(const StreamKey now, fencer_.Identify(source.stream));
      BFC_RETURN_IF_ERROR(FollowLocked(source.stream, now));
    }
  }

  SpinLockHolder hold(state_.lock);
  if (stream && sources.size() == 1) merged_.NoteFree(*sources.front());
  ChunkRef& link = heap.FindLive(address);
  if (link == kNoChunk) return NotALiveBlock(state_, "free", address);
  const Chunk& block = heap.chunks()[link];
  TrackedStream* const origin = stream ? nullptr : UnfinishedOrigin(block);
  if (origin != nullptr) Include(sources, *origin);
  heap.OpenList(state_.sources.last_list() + 1);
  const FreeListId list = sources.empty() ? kCommonList : state_.sources.ListFor(sources);
  if ((block.tag & kMultiStreamTag) != 0) state_.sources.DropUses(address);

  if (!can_wait_) SealEarlierFrees(list, sources, fences);
  const uint64_t timestamp = state_.Discharge(link, list, stream);
  for (size_t i = 0; i < sources.size(); ++i) {
    TrackedStream& source = *sources[i];
    if (i == fences.size()) {
      // The origin, whose handle may be dead. It has no new work on the block, so its last mark serves.
      if (!source.marks.empty() && source.marks.back().timestamp >= source.last_free) {
        source.marks.back().timestamp = std::max(source.marks.back().timestamp, timestamp);
      }
    } else if (fences[i] != 0) {
      fences[i] = FenceManager::Mark(source, timestamp, fences[i]);
    }
    source.last_free = timestamp;
  }
  return absl::OkStatus();
}

absl::Status StreamOrder::AddUse(uint64_t address, Stream stream) {
  BFC_ASSIGN_OR_RETURN(const StreamKey key, fencer_.Identify(stream));
  if (key.capture != 0) BFC_RETURN_IF_ERROR(Follow(stream, key));
  SpinLockHolder hold(state_.lock);
  const ChunkRef ref = state_.heap.FindLive(address);
  if (ref == kNoChunk) return NotALiveBlock(state_, "record a stream on", address);
  state_.sources.AddUse(address, SourceFor(stream, key));
  state_.heap.chunks()[ref].tag |= kMultiStreamTag;
  return absl::OkStatus();
}

absl::StatusOr<StreamKey> StreamOrder::IdentifyOutsideCapture(Stream stream, const char* verb) const {
  BFC_ASSIGN_OR_RETURN(const StreamKey key, fencer_.Identify(stream));
  if (key.capture == 0) return key;
  return absl::FailedPreconditionError(absl::StrCat("cannot ", verb, " a stream while it is being captured"));
}

absl::Status StreamOrder::Keep(Stream stream) {
  BFC_ASSIGN_OR_RETURN(const StreamKey key, IdentifyOutsideCapture(stream, "keep"));
  if (fencer_.timeline()->KindOf(stream) == Timeline::HandleKind::kPerThread) {
    return absl::InvalidArgumentError(
        "the per-thread default stream cannot be kept, since other threads cannot name it");
  }
  SpinLockHolder fence_hold(fencer_.lock());
  SpinLockHolder hold(state_.lock);
  SourceFor(stream, key).kept = can_wait_;
  return absl::OkStatus();
}

absl::Status StreamOrder::Forget(Stream stream) {
  BFC_ASSIGN_OR_RETURN(const StreamKey key, IdentifyOutsideCapture(stream, "forget"));
  SpinLockHolder fence_hold(fencer_.lock());
  BFC_ASSIGN_OR_RETURN(FenceManager::Fence fence, fencer_.Record(stream));
  const absl::Cleanup recycle = [&] { fencer_.Recycle(fence); };
  SpinLockHolder hold(state_.lock);
  if (TrackedStream* source = state_.sources.Find(key)) {
    fence = FenceManager::Mark(*source, kForever, fence);
    state_.sources.Forget(*source);
    if (merged_.Is(source)) merged_.Divide();
  }
  return absl::OkStatus();
}

}  // namespace bfc
