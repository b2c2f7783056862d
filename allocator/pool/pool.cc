// A pool's operations that are neither allocations nor frees.
#include "allocator/pool/pool.h"

#include "allocator/base/atomic_file.h"
#include "allocator/base/format.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/status_macros.h"
#include "allocator/diagnostics/misuse.h"
#include "allocator/diagnostics/statistics.h"
#include "allocator/diagnostics/take_map.h"
#include "allocator/diagnostics/validation.h"
#include "allocator/dump/dump_writer.h"
#include "allocator/trace/trace_path.h"

namespace bfc {

void Pool::WithGrowthLock(absl::FunctionRef<void()> work) {
  bool must_deliver;
  {
    MutexLock hold(budget_.lock());
    work();
    must_deliver = notifier_.Post(grower_->events());
  }
  if (must_deliver) notifier_.Deliver();
}

absl::Status Pool::RecordStream(const void* block, Stream stream) {
  if (lost_memory_in_fork()) return UsedAfterFork();
  if (block == nullptr) return absl::OkStatus();
  const auto address = reinterpret_cast<uint64_t>(block);
  BFC_ASSIGN_OR_RETURN(const bool was_live, streams_.AddUse(address, stream));
  return was_live ? absl::OkStatus() : ExplainNotLive("record a stream on", address);
}

absl::Status Pool::KeepStream(Stream stream) { return lost_memory_in_fork() ? UsedAfterFork() : streams_.Keep(stream); }

absl::Status Pool::ForgetStream(Stream stream) {
  return lost_memory_in_fork() ? UsedAfterFork() : streams_.Forget(stream);
}

absl::StatusOr<Pool::BlockInfo> Pool::Describe(const void* block) const {
  const auto address = reinterpret_cast<uint64_t>(block);
  SpinLockHolder hold(state_.lock());
  const ChunkRef ref = state_.heap().FindLive(address);
  if (ref == kNoChunk) return NotALiveBlock(state_, "look up", address);
  const Chunk& chunk = state_.heap().chunks()[ref];
  return BlockInfo{chunk.requested_size(), chunk.size, chunk.live.id};
}

Stats Pool::GetStats() const { return TakeStats(view()); }

void Pool::ClearStats() {
  SpinLockHolder hold(state_.lock());
  state_.accounting().ClearStats();
}

History Pool::GetHistory() const { return state_.accounting().ReadHistory(state_.accounting().action_count()); }

MemoryMap Pool::GetMemoryMap() const { return TakeMap(view()); }

absl::Status Pool::DumpMemoryMap(const std::string& path) const {
  return WriteMemoryDump(GetMemoryMap(), path, FileAccess::kUsual);
}

absl::Status Pool::Validate() {
  if (lost_memory_in_fork()) return UsedAfterFork();
  {
    MutexLock hold(budget_.lock());
    BFC_RETURN_IF_ERROR(ValidatePool(view()));
  }
  if (!debugger_) return absl::OkStatus();
  BFC_RETURN_IF_ERROR(debugger_->CheckAll());
  return debugger_->TakeDamage();
}

absl::StatusOr<uint64_t> Pool::Trim() {
  if (lost_memory_in_fork()) return UsedAfterFork();
  if (debugger_) debugger_->Flush();
  const auto trim = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_lock) -> absl::StatusOr<uint64_t> {
    // Waiting for streams or unmapping would invalidate a capture.
    if (streams_.IsAnyCaptureOpen()) return 0;
    const StreamOrder::Freeze freeze(streams_);
    BFC_RETURN_IF_ERROR(streams_.Poll(StreamOrder::Scope::kAll));
    BFC_ASSIGN_OR_RETURN(const bool drained, streams_.Drain());
    return drained ? grower_->Trim() : 0;
  };
  absl::StatusOr<uint64_t> released;
  WithGrowthLock([&] {
    WorkSpan span(state_.logs().work, TraceEntry::Kind::kTrim, 0);
    released = OrNoHostMemory(trim);
    span.entry.bytes = released.value_or(0);
  });
  return released;
}

absl::Status Pool::PinPages(const void* block) {
  if (lost_memory_in_fork()) return UsedAfterFork();
  const auto address = reinterpret_cast<uint64_t>(block);
  MutexLock growth_hold(budget_.lock());
  SpinLockHolder hold(state_.lock());
  const ChunkRef ref = state_.heap().FindLive(address);
  if (ref == kNoChunk) return NotALiveBlock(state_, "pin", address);
  grower_->pins().Add(address, state_.pages().Around({address, state_.heap().chunks()[ref].size}));
  return absl::OkStatus();
}

absl::Status Pool::UnpinPages(const void* block) {
  if (lost_memory_in_fork()) return UsedAfterFork();
  const auto address = reinterpret_cast<uint64_t>(block);
  MutexLock hold(budget_.lock());
  if (grower_->pins().Remove(address)) return absl::OkStatus();
  return absl::InvalidArgumentError(Formatted("cannot unpin %#x: no block at that address was pinned", address));
}

absl::Status Pool::GrantPeerAccess(int device) {
  if (lost_memory_in_fork()) return UsedAfterFork();
  const Paging& paging = setup_.paging;
  if (!paging.is_paged()) {
    return absl::FailedPreconditionError(
        "only a paged pool needs peer access granted; for regions, use cudaDeviceEnablePeerAccess");
  }
  MutexLock hold(budget_.lock());
  BFC_RETURN_IF_ERROR(paging.pages->GrantAccess(device));
  return paging.small_pages != paging.pages ? paging.small_pages->GrantAccess(device) : absl::OkStatus();
}

absl::Status Pool::StopTrace(const std::string& file_or_folder) {
  return StopTrace([&](const std::string& space) {
    BFC_ASSIGN_OR_RETURN(const std::string path, PrepareTracePath(file_or_folder, config().name));
    return WriteFileAtomically(path, space);
  });
}

}  // namespace bfc
