// The allocator behind BfcAllocator and the C ABI: the hot path, inline, over its cold parts.
//
// Each operation comes as a Try form, which does the common case and otherwise changes nothing, and
// a full form, which does everything. Thread-safe; pool_state.h gives the order of the locks.
#ifndef BFC_ALLOCATOR_POOL_H_
#define BFC_ALLOCATOR_POOL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/base/attributes.h"
#include "absl/base/optimization.h"
#include "absl/status/statusor.h"
#include "allocator/base/align.h"
#include "allocator/base/fork_guard.h"
#include "allocator/base/room_signal.h"
#include "allocator/config.h"
#include "allocator/debugger.h"
#include "allocator/failure_reporter.h"
#include "allocator/pool_labels.h"
#include "allocator/pool_state.h"
#include "allocator/region_notifier.h"
#include "allocator/stream_order.h"
#include "allocator/tracer.h"
#include "bfc/hooks.h"

namespace bfc {

class Pool {
 public:
  static absl::StatusOr<std::unique_ptr<Pool>> Create(const Options& options, Hooks hooks);
  ~Pool();

  // Null unless the best fit is backed and no stream's frees are mixed into the common holes.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryAllocate(uint64_t bytes, uint64_t alignment) {
    if (ABSL_PREDICT_FALSE(!IsUsual(bytes, alignment))) return nullptr;
    const Owner owner = CurrentOwner();
    state_.lock.Acquire();
    Heap& heap = state_.heap;
    const auto [zone, hole, size] = BestCommonFit(bytes);
    void* block = nullptr;
    if (ABSL_PREDICT_TRUE(hole != kNoChunk && heap.has_spare() && heap.home().lane() == kCommonLane &&
                          state_.pages.IsBacked(zone, {heap.chunks()[hole].address, size}))) {
      block = state_.Admit(heap.TakeFront(zone, hole, size), bytes, owner, std::nullopt);
    }
    state_.lock.Release();
    return block;
  }

  // False unless the block is live and no stream is involved.
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFree(void* block) {
    const auto address = reinterpret_cast<uint64_t>(block);
    state_.lock.Acquire();
    Heap& heap = state_.heap;
    ChunkRef& link = heap.FindLive(address);
    const bool is_plain = heap.chunks()[link].tag == state_.plain_tag && !state_.IsTidyingDue();
    if (ABSL_PREDICT_TRUE(is_plain)) {
      state_.BookFree(link, std::nullopt);
      heap.FreeToCommon(link, heap.ZoneAt(address));
    }
    state_.lock.Release();
    return is_plain;
  }

  // Null unless a ready hole fits. The legacy default stream, while it is home, never leaves this function.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryAllocate(uint64_t bytes, uint64_t alignment, Stream stream) {
    if (ABSL_PREDICT_FALSE(!IsUsual(bytes, alignment))) return nullptr;
    if (ABSL_PREDICT_TRUE(IsInlineHome(stream))) {
      const Owner owner = CurrentOwner();
      state_.lock.Acquire();
      void* const block = ABSL_PREDICT_TRUE(IsInlineHome(stream)) ? TryTakeAtHome(bytes, owner, stream) : nullptr;
      state_.lock.Release();
      if (ABSL_PREDICT_TRUE(block != nullptr)) return block;
    }
    return TryAllocateOnAnyStream(bytes, stream);
  }

  // False unless the block is live and not shared, and the stream is known and not capturing.
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFree(void* block, Stream stream) {
    const auto address = reinterpret_cast<uint64_t>(block);
    if (ABSL_PREDICT_FALSE(!IsInlineHome(stream))) return TryFreeOnAnyStream(address, stream);
    state_.lock.Acquire();
    ChunkRef& link = state_.heap.FindLive(address);
    const bool is_usual = IsUsualOnStream(link) && IsInlineHome(stream);
    if (ABSL_PREDICT_TRUE(is_usual)) FreeAtHome(link, address, stream);
    state_.lock.Release();
    return is_usual;
  }

  absl::StatusOr<void*> Allocate(const Ask& ask);
  absl::Status Free(void* block, std::optional<Stream> stream = std::nullopt);

  absl::Status RecordStream(const void* block, Stream stream);
  absl::Status KeepStream(Stream stream);
  absl::Status ForgetStream(Stream stream);

  struct BlockInfo {
    uint64_t requested_size = 0;
    uint64_t allocated_size = 0;
    uint64_t id = 0;
  };
  absl::StatusOr<BlockInfo> Describe(const void* block) const;

  void ClearStats();
  absl::StatusOr<uint64_t> Trim();
  absl::Status PinPages(const void* block);
  absl::Status UnpinPages(const void* block);
  absl::Status GrantPeerAccess(int device);
  absl::Status DumpMemoryMap(const std::string& path) const;
  absl::Status Validate();
  absl::Status StartTrace(const TraceSettings& settings) { return tracer_->Start(settings); }
  absl::Status StopTrace(absl::FunctionRef<absl::Status(const std::string&)> deliver) { return tracer_->Stop(deliver); }
  absl::Status StopTrace(const std::string& place);

  const PoolState& state() const { return state_; }
  const Config& config() const { return config_; }

 private:
  Pool(Config config, Hooks hooks);

  bool IsUsual(uint64_t bytes, uint64_t alignment) const {
    // The second term is 0 only for 0 and the powers of two up to kUnit.
    return ((bytes - 1) / kMaxBytes | (alignment & ((alignment - 1) | ~(2 * kUnit - 1))) |
            state_.detours.load(std::memory_order_relaxed)) == 0;
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE static Owner CurrentOwner() {
    return any_owner_set.load(std::memory_order_relaxed) ? thread_owner : Owner();
  }

  bool IsInlineHome(Stream stream) const {
    return stream.handle < state_.inline_handles.load(std::memory_order_relaxed);
  }

  // These need the allocation lock.

  struct Fit {
    Zone zone;
    ChunkRef hole;  // May be kNoChunk.
    uint64_t size;
  };

  // What FindReadyPlace comes to for a usual request that has only the common holes to search.
  ABSL_ATTRIBUTE_ALWAYS_INLINE Fit BestCommonFit(uint64_t bytes) const {
    const Heap& heap = state_.heap;
    const uint64_t size = AlignUp(bytes, kUnit);
    const Zone zone = heap.ZoneFor(size);
    const ChunkRef hole = heap.bins(kCommonLane, zone).BestFit(heap.chunks(), size);
    return {zone, hole, heap.BlockSize(heap.chunks()[hole].size, size)};
  }

  // Null unless the best fit is the home stream's own pending memory, which is always backed.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryTakeAtHome(uint64_t bytes, Owner owner, Stream stream) {
    Heap& heap = state_.heap;
    const auto [zone, hole, size] = BestCommonFit(bytes);
    const Chunk& chunk = heap.chunks()[hole];
    if (ABSL_PREDICT_FALSE(!heap.home().IsPendingUpTo(chunk, chunk.address + size) || !heap.has_spare()))
      return nullptr;
    return state_.Admit(heap.TakeFrontAtHome(zone, hole, size), bytes, owner, stream);
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE bool IsUsualOnStream(ChunkRef block) const {
    return (state_.heap.chunks()[block].tag & ~kLaneMask) == state_.stream_tag && !state_.IsTidyingDue();
  }

  // Returns the free's date.
  ABSL_ATTRIBUTE_ALWAYS_INLINE uint64_t FreeAtHome(ChunkRef& link, uint64_t address, Stream stream) {
    const uint64_t date = state_.inline_home->last_free = state_.BookFree(link, stream);
    state_.heap.FreeAtHome(link, state_.heap.ZoneAt(address), date);
    return date;
  }

  // The place of any request that is served without a miss. `own` is the source of its stream, or null.
  Place FindReadyPlace(const Source* own, Shape shape);
  // Null on a miss, or if the host has no memory.
  void* TakeReadyPlace(const Request& request);

  // These take the locks themselves. They leave any error to the full forms, which ask again and report it.

  ABSL_ATTRIBUTE_NOINLINE void* TryAllocateOnAnyStream(uint64_t bytes, Stream stream);
  ABSL_ATTRIBUTE_NOINLINE bool TryFreeOnAnyStream(uint64_t address, Stream stream);
  bool TryIdentify(Stream stream, uint64_t& id);
  // With a fence, which needs the fence lock, leaves in its place one to recycle.
  bool TryFreeOn(Stream stream, uint64_t id, uint64_t address, Fencer::Fence* fence);

  absl::Status Start();
  void PrepareFork();
  void FinishFork(bool in_child);
  // Runs `work` under the growth mutex, and then the region callbacks outside it.
  void WithGrowthMutex(absl::FunctionRef<void()> work);
  void ReportLeaks() const;

  absl::Status FreeChecked(void* block, std::optional<Stream> stream);
  absl::Status FreeUnchecked(void* block, std::optional<Stream> stream);
  absl::Status FreeWithNoStream(uint64_t address);
  // The end of a free that may have company: waiters to wake, or lanes and dead streams to clear out.
  absl::Status AfterFree(absl::Status freed);

  absl::StatusOr<void*> TakeOrServe(const Request& request);
  absl::StatusOr<void*> Serve(const Request& request);
  // Null if there is no room, with the reason in `failure`.
  absl::StatusOr<void*> Attempt(const Request& request, FailedRequest& failure);
  // Dumps, logs and tells the callback.
  absl::Status Fail(const Request& request, FailureReporter::Findings& findings, WorkSpan& span);
  void CountFailure();
  void TraceFailure(const Request& request, Verdict verdict, uint64_t action_count);

  PoolState state_;
  const Config config_;
  const Hooks hooks_;
  StreamOrder streams_;
  // The stream whose last free needed a fence. Only a hint, which spares a look under the lock.
  std::atomic<uint64_t> fenced_stream_ = kForever;
  std::mutex growth_mutex_;
  std::unique_ptr<Grower> grower_;
  RoomSignal room_;
  RegionNotifier notifier_;
  FailureReporter reporter_;
  std::optional<Debugger> debugger_;
  std::optional<Tracer> tracer_;
  const PoolLabels labels_{state_};
  std::optional<ForkGuard> fork_guard_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_H_
