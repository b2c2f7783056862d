// Allocations and frees that the inline path leaves, and that still need no help from the backing.
#include <algorithm>
#include <new>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/poison.h"
#include "allocator/base/status_macros.h"
#include "allocator/history/call_stacks.h"
#include "allocator/misuse.h"
#include "allocator/pool.h"

namespace bfc {

// The better fit of the stream's own list and the common one. On a tie the stream's own wins, since
// nobody else can use it.
Place Pool::FindReadyPlace(const TrackedStream* own, BlockSpec spec) {
  Heap& heap = state_.heap;
  const Zone zone = heap.ZoneFor(spec.size);
  const auto room = [&heap](Place place) { return heap.chunks()[place.first].size; };
  const bool has_holes = own != nullptr && heap.lists()[own->list].bytes != 0;
  const Place in_own_list = has_holes ? BestHole(heap, own->list, zone, spec) : Place();
  if (in_own_list && room(in_own_list) == spec.size) return in_own_list;

  const bool takes_any = heap.merged().list() == kCommonList || streams_.home().Is(own);
  const Place common = takes_any ? BestHole(heap, kCommonList, zone, spec) : BestUnmixedHole(heap, zone, spec);
  return (!in_own_list || room(common) < room(in_own_list)) && state_.IsReady(common) ? common : in_own_list;
}

void* Pool::TakeReadyPlace(const Request& request) {
  TrackedStream* const own = request.stream ? state_.sources.Find(request.key) : nullptr;
  streams_.home().NoteRequest(request.stream ? std::optional(request.key) : std::nullopt, own);
  const Place place = FindReadyPlace(own, request.spec);
  return place && state_.heap.ReserveRecords() ? state_.Admit(state_.heap.Take(place), request) : nullptr;
}

ABSL_ATTRIBUTE_ALWAYS_INLINE inline bool Pool::TryIdentify(Stream stream, uint64_t& id) {
  Timeline* const timeline = streams_.fencer().timeline();
  if (timeline == nullptr || state_.forked) return false;
  if (const absl::StatusOr<uint64_t> capture = timeline->CaptureId(stream); !capture.ok() || *capture != 0) {
    return false;
  }
  const absl::StatusOr<uint64_t> found = timeline->StreamId(stream);
  if (found.ok()) id = *found;
  return found.ok();
}

void* Pool::TryAllocate(uint64_t bytes, uint64_t alignment) {
  if (!IsUsual(bytes, alignment)) return nullptr;
  const Owner owner = CurrentOwner();
  state_.lock.Acquire();
  void* const block = state_.heap.merged().list() == kCommonList ? TryTakeCommon<kOutOfLine>(bytes, owner) : nullptr;
  state_.lock.Release();
  return block;
}

bool Pool::TryFree(void* block) {
  state_.lock.Acquire();
  const bool freed = TryFreeToCommon<kOutOfLine>(reinterpret_cast<uint64_t>(block), state_.gates.plain_tag);
  state_.lock.Release();
  return freed;
}

void* Pool::TryAllocate(uint64_t bytes, uint64_t alignment, Stream stream, bool& has_missed) try {
  if (!IsUsual(bytes, alignment)) return nullptr;
  const Owner owner = CurrentOwner();
  if (IsHomeByHandle(stream)) {
    state_.lock.Acquire();
    void* const block = IsHomeByHandle(stream) ? TryTakeAtHome<kOutOfLine>(bytes, owner, stream) : nullptr;
    state_.lock.Release();
    if (block != nullptr) return block;
  }
  uint64_t id;
  if (!TryIdentify(stream, id)) return nullptr;
  const StreamKey key = {0, id};
  SpinLockHolder hold(state_.lock);
  if (state_.whole_home != nullptr && state_.whole_home->key == key) {
    if (void* const block = TryTakeAtHome<kOutOfLine>(bytes, owner, stream)) return block;
  }
  has_missed = true;
  return TakeReadyPlace(
      {.bytes = bytes, .spec = {AlignUp(bytes, kUnit)}, .owner = owner, .stream = stream, .key = key});
} catch (const std::bad_alloc&) {
  return nullptr;
}

ABSL_ATTRIBUTE_ALWAYS_INLINE inline bool Pool::TryFreeOn(Stream stream, uint64_t id, uint64_t address,
                                                         FenceManager::Fence* fence) {
  SpinLockHolder hold(state_.lock);
  TrackedStream* const source = state_.sources.Find({0, id});
  if (source == nullptr) return false;
  if (source->kept != (fence == nullptr)) {
    fenced_stream_.store(source->kept ? kForever : id, std::memory_order_relaxed);
    return false;
  }
  streams_.home().NoteFree(*source);
  if (source == state_.whole_home) {
    if (!TryFreeAtHome<kOutOfLine>(address, stream, state_.gates.stream_tag)) return false;
  } else {
    ChunkRef& link = state_.heap.FindLive(address);
    if ((state_.heap.chunks()[link].tag & ~kListMask) != state_.gates.stream_tag || state_.IsTidyingDue()) return false;
    source->last_free = state_.Discharge(link, source->list, stream);
  }
  if (fence != nullptr) *fence = FenceManager::Mark(*source, source->last_free, *fence);
  return true;
}

bool Pool::TryFree(void* block, Stream stream) try {
  const auto address = reinterpret_cast<uint64_t>(block);
  if (IsHomeByHandle(stream)) {
    state_.lock.Acquire();
    const bool freed = IsHomeByHandle(stream) && TryFreeAtHome<kOutOfLine>(address, stream, state_.gates.stream_tag);
    state_.lock.Release();
    return freed;
  }
  uint64_t id;
  if (address == 0 || !TryIdentify(stream, id)) return false;
  if (fenced_stream_.load(std::memory_order_relaxed) != id) return TryFreeOn(stream, id, address, nullptr);
  FenceManager& fencer = streams_.fencer();
  SpinLockHolder fence_hold(fencer.lock());
  FenceManager::Fence fence = fencer.Record(stream).value_or(0);
  const bool freed = fence != 0 && TryFreeOn(stream, id, address, &fence);
  fencer.Recycle(fence);
  return freed;
} catch (const std::bad_alloc&) {
  return false;
}

absl::StatusOr<void*> Pool::Allocate(const Ask& ask) {
  BFC_RETURN_IF_ERROR(CheckRequest(ask.bytes, ask.alignment));
  if (ask.upper && !config_.two_ended)
    return absl::InvalidArgumentError("a pool has an upper end only with the option two_ended");
  if (ask.bytes == 0) return nullptr;
  if (state_.forked) return UsedAfterFork();
  const uint64_t size = std::min(AlignUp(ask.bytes, kUnit) + (debugger_ ? Debugger::kLeastGuard : 0), kMaxBytes);
  Request request = {.bytes = ask.bytes,
                     .spec = {size, std::max(ask.alignment, kUnit), ask.upper},
                     .owner = thread_owner,
                     .stream = ask.stream,
                     .may_fail = ask.may_fail};
  const uint64_t interval = state_.stack_interval.load(std::memory_order_relaxed);
  const HeldLabel sampled = interval != 0 ? SampleStack(request.owner, ask.bytes, interval, ask.caller) : HeldLabel();
  if (ask.stream) {
    BFC_ASSIGN_OR_RETURN(request.key, streams_.fencer().Identify(*ask.stream));
  }
  BFC_ASSIGN_OR_RETURN(void* const block, ask.has_missed ? Serve(request) : TakeOrServe(request));
  if (debugger_) debugger_->Guard(reinterpret_cast<uint64_t>(block));
  if (config_.poisons) Unpoison(reinterpret_cast<uint64_t>(block), ask.bytes);
  return block;
}

absl::StatusOr<void*> Pool::TakeOrServe(const Request& request) {
  if (!request.in_capture() && (state_.detours & PoolState::kQueueing) == 0) {
    SpinLockHolder hold(state_.lock);
    if (void* const block = TakeReadyPlace(request)) return block;
  }
  return Serve(request);
}

absl::Status Pool::Free(void* block, std::optional<Stream> stream) {
  if (block == nullptr) return absl::OkStatus();
  if (state_.forked) return FreeWithNoStream(reinterpret_cast<uint64_t>(block));
  return config_.poisons || debugger_ ? FreeChecked(block, stream) : FreeUnchecked(block, stream);
}

absl::Status Pool::FreeChecked(void* block, std::optional<Stream> stream) {
  const auto address = reinterpret_cast<uint64_t>(block);
  // Before the free, after which the bytes may be another thread's.
  const BlockInfo info = config_.poisons ? Describe(block).value_or(BlockInfo()) : BlockInfo();
  if (info.id != 0) Poison(address, info.allocated_size);
  bool freed = false;
  const absl::Cleanup undo = [&] {
    if (!freed && info.id != 0) Unpoison(address, info.requested_size);
  };
  if (debugger_) {
    BFC_ASSIGN_OR_RETURN(freed, debugger_->Quarantine(address, stream));
  }
  BFC_RETURN_IF_ERROR(freed ? AfterFree(absl::OkStatus()) : FreeUnchecked(block, stream));
  freed = true;
  return debugger_ ? debugger_->TakeDamage() : absl::OkStatus();
}

absl::Status Pool::FreeUnchecked(void* block, std::optional<Stream> stream) {
  const auto address = reinterpret_cast<uint64_t>(block);
  if (!stream) return FreeWithNoStream(address);
  // The inline free gives up when fenced_stream_ is stale. It has refreshed it, so try once more.
  if (TryFree(block, *stream)) return absl::OkStatus();
  // Saying what else an address is takes a while, and is better done before the fence lock is held.
  {
    SpinLockHolder hold(state_.lock);
    if (state_.heap.FindLive(address) == kNoChunk) return NotALiveBlock(state_, "free", address);
  }
  BFC_ASSIGN_OR_RETURN(const StreamKey key, streams_.fencer().Identify(*stream));
  return AfterFree(streams_.Free(address, stream, key));
}

absl::Status Pool::FreeWithNoStream(uint64_t address) {
  bool involves_streams;
  {
    SpinLockHolder hold(state_.lock);
    ChunkRef& link = state_.heap.FindLive(address);
    if (link == kNoChunk) return NotALiveBlock(state_, "free", address);
    // A child's destructors free what it inherited. Nothing will be handed out again, so no order matters.
    if (state_.forked) return absl::OkStatus();
    involves_streams = state_.heap.chunks()[link].tag != kLiveTag;
    if (!involves_streams) {
      state_.Discharge(link, kCommonList, std::nullopt);
      if (state_.waiters == 0 && !state_.IsTidyingDue()) return absl::OkStatus();
    }
  }
  return AfterFree(involves_streams ? streams_.Free(address, std::nullopt, {}) : absl::OkStatus());
}

absl::Status Pool::AfterFree(absl::Status freed) {
  bool has_waiters;
  bool is_crowded;
  bool is_due;
  {
    SpinLockHolder hold(state_.lock);
    has_waiters = state_.waiters != 0;
    is_crowded = state_.sources.is_crowded();
    is_due = state_.IsTidyingDue();
    if (is_due) streams_.RescheduleTidying();
  }
  if (has_waiters) room_.Notify();
  if (is_crowded || is_due) {
    // Only housekeeping: a thread that holds the mutex will do it, and the next miss meets any error.
    const std::unique_lock hold(growth_mutex_, std::try_to_lock);
    const auto scope = is_crowded ? StreamOrder::Scope::kAll : StreamOrder::Scope::kQuiet;
    if (hold.owns_lock()) OrNoHostMemory([&] { return streams_.Poll(scope); }).IgnoreError();
  }
  return freed;
}

}  // namespace bfc
