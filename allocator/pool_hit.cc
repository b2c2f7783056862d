// Allocations and frees that the inline path leaves, and that still need no help from the backing.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/poison.h"
#include "allocator/base/status_macros.h"
#include "allocator/history/call_stacks.h"
#include "allocator/misuse.h"
#include "allocator/pool.h"

namespace bfc {

absl::StatusOr<void*> Pool::Allocate(const Ask& ask) {
  BFC_RETURN_IF_ERROR(CheckRequest(ask.bytes, ask.alignment));
  if (ask.upper && !config_.two_ended)
    return absl::InvalidArgumentError("a pool has an upper end only with the option two_ended");
  if (ask.bytes == 0) return nullptr;
  if (state_.forked) return UsedAfterFork();
  const uint64_t size = std::min(AlignUp(ask.bytes, kUnit) + (debugger_ ? Debugger::kLeastGuard : 0), kMaxBytes);
  Request request = {.bytes = ask.bytes,
                     .shape = {size, std::max(ask.alignment, kUnit), ask.upper},
                     .owner = thread_owner,
                     .stream = ask.stream,
                     .may_fail = ask.may_fail};
  if (const uint64_t interval = state_.stack_interval.load(std::memory_order_relaxed)) {
    request.owner.label = SampleStack(request.owner.label, ask.bytes, interval, ask.caller);
  }
  if (ask.stream) {
    BFC_ASSIGN_OR_RETURN(request.key, streams_.fencer().Identify(*ask.stream));
  }
  BFC_ASSIGN_OR_RETURN(void* const block, TakeOrServe(request));
  if (debugger_) debugger_->Guard(reinterpret_cast<uint64_t>(block));
  if (config_.poisons) Unpoison(reinterpret_cast<uint64_t>(block), ask.bytes);
  return block;
}

absl::StatusOr<void*> Pool::TakeOrServe(const Request& request) {
  if (!request.in_capture() && (state_.detours & PoolState::kQueueing) == 0) {
    Heap& heap = state_.heap;
    LockHolder hold(state_.lock);
    if (!heap.ReserveRecords()) return NoHostMemory();
    const Source* source = request.stream ? state_.sources.Find(request.key) : nullptr;
    for (const Lane lane : {source != nullptr ? source->lane : kCommonLane, kCommonLane}) {
      const Place place = BestHole(heap, lane, request.shape);
      if (state_.IsReady(place)) return state_.Admit(heap.Commit(heap.Claim(place), lane), request);
      if (lane == kCommonLane) break;
    }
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
  // The last try may only have had the wrong hint.
  if (TryFree(block, *stream)) return absl::OkStatus();
  BFC_ASSIGN_OR_RETURN(const StreamKey key, streams_.fencer().Identify(*stream));
  return AfterFree(streams_.Free(address, stream, key));
}

absl::Status Pool::FreeWithNoStream(uint64_t address) {
  bool involves_streams;
  {
    LockHolder hold(state_.lock);
    ChunkRef& link = state_.heap.FindLive(address);
    if (link == kNoChunk) return NotALiveBlock(state_.heap, "free", address);
    // A child's destructors free what it inherited. Nothing will be handed out again, so no order matters.
    if (state_.forked) return absl::OkStatus();
    involves_streams = state_.heap.chunks()[link].tag != kLiveTag;
    if (!involves_streams) {
      state_.Discharge(link, kCommonLane, std::nullopt);
      if (state_.waiters == 0) return absl::OkStatus();
    }
  }
  return AfterFree(involves_streams ? streams_.Free(address, std::nullopt, {}) : absl::OkStatus());
}

absl::Status Pool::AfterFree(absl::Status freed) {
  bool has_waiters;
  bool is_crowded;
  {
    LockHolder hold(state_.lock);
    has_waiters = state_.waiters != 0;
    is_crowded = state_.sources.is_crowded();
  }
  if (has_waiters) room_.Notify();
  if (is_crowded) {
    // Only housekeeping: a thread that holds the mutex will do it, and the next miss meets any error.
    const std::unique_lock hold(growth_mutex_, std::try_to_lock);
    if (hold.owns_lock()) OrNoHostMemory([this] { return streams_.Poll(); }).IgnoreError();
  }
  return freed;
}

}  // namespace bfc
