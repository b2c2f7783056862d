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

  // Null unless a backed hole of the common lane fits.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryAllocate(uint64_t bytes, uint64_t alignment) {
    if (ABSL_PREDICT_FALSE(!IsUsual(bytes, alignment))) return nullptr;
    const Owner owner = CurrentOwner();
    state_.lock.Acquire();
    const uint64_t size = AlignUp(bytes, kUnit);
    const ChunkRef hole = state_.heap.bins(kCommonLane).BestFit(state_.heap.chunks(), size);
    void* const block = TakeIfReady(kCommonLane, hole, size, bytes, owner, std::nullopt);
    state_.lock.Release();
    return block;
  }

  // False unless the block is live and no stream is involved.
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFree(void* block) {
    state_.lock.Acquire();
    ChunkRef& link = state_.heap.FindLive(reinterpret_cast<uint64_t>(block));
    const bool is_plain = state_.heap.chunks()[link].tag == state_.plain_tag;
    if (ABSL_PREDICT_TRUE(is_plain)) state_.heap.FreeInline(link, kCommonLane, state_.BookFree(link, std::nullopt));
    state_.lock.Release();
    return is_plain;
  }

  // The better fit of the stream's own lane and the common one.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryAllocate(uint64_t bytes, uint64_t alignment, Stream stream) {
    uint64_t id;
    if (ABSL_PREDICT_FALSE(!IsUsual(bytes, alignment) || !TryIdentify(stream, id))) return nullptr;
    const Owner owner = CurrentOwner();
    const uint64_t size = AlignUp(bytes, kUnit);
    LockHolder hold(state_.lock);
    const Chunks chunks = state_.heap.chunks();
    const Source* source = state_.sources.Find({0, id});
    const Lane lane = source != nullptr ? source->lane : kCommonLane;
    const ChunkRef own = lane != kCommonLane ? state_.heap.bins(lane).BestFit(chunks, size) : kNoChunk;
    if (own == kNoChunk || chunks[own].size != size) {
      const ChunkRef common = state_.heap.bins(kCommonLane).BestFit(chunks, size);
      if (own == kNoChunk || chunks[common].size < chunks[own].size) {
        void* const block = TakeIfReady(kCommonLane, common, size, bytes, owner, stream);
        if (block != nullptr || own == kNoChunk) return block;
      }
    }
    return TakeIfReady(lane, own, size, bytes, owner, stream);
  }

  // False unless the block is live and not shared, and the stream is known and not capturing.
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFree(void* block, Stream stream) {
    uint64_t id;
    if (ABSL_PREDICT_FALSE(block == nullptr || !TryIdentify(stream, id))) return false;
    if (fenced_stream_.load(std::memory_order_relaxed) != id) return TryFreeOn(stream, id, block, nullptr);
    Fencer& fencer = streams_.fencer();
    LockHolder fence_hold(fencer.lock());
    Fencer::Fence fence = fencer.Record(stream).value_or(0);
    const bool freed = fence != 0 && TryFreeOn(stream, id, block, &fence);
    fencer.Recycle(fence);
    return freed;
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

  // Needs the allocation lock. `hole` may be kNoChunk.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TakeIfReady(Lane lane, ChunkRef hole, uint64_t size, uint64_t bytes, Owner owner,
                                                 std::optional<Stream> stream) {
    Heap& heap = state_.heap;
    if (ABSL_PREDICT_FALSE(hole == kNoChunk || !heap.has_spare())) return nullptr;
    const Chunk& chunk = heap.chunks()[hole];
    size = heap.BlockSize(chunk.size, size);
    if (lane == kCommonLane && ABSL_PREDICT_FALSE(chunk.address + size > state_.pages.backed_below()) &&
        !state_.pages.IsBacked({chunk.address, size})) {
      return nullptr;
    }
    return state_.Admit(heap.Take(lane, hole, size), bytes, owner, stream);
  }

  // The full forms ask again, and report any error.
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryIdentify(Stream stream, uint64_t& id) {
    Timeline* const timeline = streams_.fencer().timeline();
    if (timeline == nullptr || state_.forked) return false;
    if (const absl::StatusOr<uint64_t> capture = timeline->CaptureId(stream); !capture.ok() || *capture != 0) {
      return false;
    }
    const absl::StatusOr<uint64_t> found = timeline->StreamId(stream);
    if (found.ok()) id = *found;
    return found.ok();
  }

  // With a fence, which needs the fence lock, leaves in its place one to recycle.
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFreeOn(Stream stream, uint64_t id, void* block, Fencer::Fence* fence) {
    LockHolder hold(state_.lock);
    ChunkRef& link = state_.heap.FindLive(reinterpret_cast<uint64_t>(block));
    Source* const source = state_.sources.Find({0, id});
    if (ABSL_PREDICT_FALSE(source == nullptr || (state_.heap.chunks()[link].tag & ~kLaneMask) != state_.plain_tag)) {
      return false;
    }
    if (ABSL_PREDICT_FALSE(source->kept != (fence == nullptr))) {
      fenced_stream_.store(source->kept ? kForever : id, std::memory_order_relaxed);
      return false;
    }
    const Lane lane = source->lane;
    if (lane == kCommonLane) __builtin_unreachable();
    const uint64_t date = source->last_free = state_.BookFree(link, stream);
    state_.heap.FreeInline(link, lane, date);
    if (fence != nullptr) *fence = Fencer::Mark(*source, date, *fence);
    return true;
  }

  absl::Status Start();
  void PrepareFork();
  void FinishFork(bool in_child);
  // Runs `work` under the growth mutex, and then the region callbacks outside it.
  void WithGrowthMutex(absl::FunctionRef<void()> work);
  void ReportLeaks() const;

  absl::Status FreeChecked(void* block, std::optional<Stream> stream);
  absl::Status FreeUnchecked(void* block, std::optional<Stream> stream);
  absl::Status FreeWithNoStream(uint64_t address);
  // The end of a free that may have company: waiters to wake, or dead streams to clear out.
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
  std::optional<ForkGuard> fork_guard_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_H_
