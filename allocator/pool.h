// The allocator behind BfcAllocator and the C ABI: the hot path, inline, over its cold parts.
//
// Each allocation and free comes in three forms, of which the first two change nothing unless they succeed:
//  - TryInline does the commonest case, and calls nothing that it can avoid, so that it needs few registers;
//  - Try does all that needs no miss: labels, tracing, a busy lock, any stream;
//  - the full form does everything, and reports errors.
// Thread-safe; pool_state.h gives the order of the locks.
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
#include "allocator/base/event_count.h"
#include "allocator/base/fork_guard.h"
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

  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryAllocateInline(uint64_t bytes, uint64_t alignment) {
    if (ABSL_PREDICT_FALSE(!IsUsual(bytes, alignment) || HasOwners() || !state_.lock.TryAcquire())) return nullptr;
    void* const block = ABSL_PREDICT_TRUE(state_.gates.inline_plain) ? TryTakeCommon<kInline>(bytes, Owner()) : nullptr;
    state_.lock.Release();
    return block;
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFreeInline(void* block) {
    if (ABSL_PREDICT_FALSE(!state_.lock.TryAcquire())) return false;
    const bool freed = TryFreeToCommon<kInline>(reinterpret_cast<uint64_t>(block), state_.gates.inline_plain_tag);
    state_.lock.Release();
    return freed;
  }

  // These two are for stream 0, while it is home.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryAllocateInline(uint64_t bytes, uint64_t alignment, Stream stream) {
    if (ABSL_PREDICT_FALSE(stream.handle != 0 || !IsUsual(bytes, alignment) || HasOwners() ||
                           !state_.lock.TryAcquire())) {
      return nullptr;
    }
    void* const block =
        ABSL_PREDICT_TRUE(state_.gates.inline_stream_0) ? TryTakeAtHome<kInline>(bytes, Owner(), stream) : nullptr;
    state_.lock.Release();
    return block;
  }

  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFreeInline(void* block, Stream stream) {
    if (ABSL_PREDICT_FALSE(stream.handle != 0 || !state_.lock.TryAcquire())) return false;
    const bool freed =
        TryFreeAtHome<kInline>(reinterpret_cast<uint64_t>(block), stream, state_.gates.inline_stream_0_tag);
    state_.lock.Release();
    return freed;
  }

  void* TryAllocate(uint64_t bytes, uint64_t alignment);
  bool TryFree(void* block);
  // Sets `has_missed` if it has looked for a place in vain. Pass that on to the full form.
  void* TryAllocate(uint64_t bytes, uint64_t alignment, Stream stream, bool& has_missed);
  bool TryFree(void* block, Stream stream);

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
  // The inline form's gates are shut while a trace runs, and in a pool that does not split exactly.
  enum Form { kInline, kOutOfLine };

  Pool(Config config, Hooks hooks);

  bool IsUsual(uint64_t bytes, uint64_t alignment) const {
    // The second term is 0 only for 0 and the powers of two up to kUnit.
    return ((bytes - 1) / kMaxBytes | (alignment & ((alignment - 1) | ~(2 * kUnit - 1))) |
            state_.detours.load(std::memory_order_relaxed)) == 0;
  }

  // In a shared library, reading a thread's owner costs a call.
  static bool HasOwners() { return any_owner_set.load(std::memory_order_relaxed); }
  static Owner CurrentOwner() { return HasOwners() ? thread_owner : Owner(); }

  // Without the allocation lock, only a hint.
  bool IsHomeByHandle(Stream stream) const {
    return stream.handle < state_.home_handles.load(std::memory_order_relaxed);
  }

  // These need the allocation lock.

  // The next two are what FindReadyPlace comes to for a usual request with only the common holes to search.

  // Null unless the best fit is backed. There must be no home stream.
  template <Form form>
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryTakeCommon(uint64_t bytes, Owner owner) {
    Heap& heap = state_.heap;
    const Heap::Fit fit = heap.BestCommonFit(AlignUp(bytes, kUnit), /*is_exact=*/form == kInline);
    if (ABSL_PREDICT_FALSE(fit.hole == kNoChunk || !heap.has_unused_record())) return nullptr;
    const AddressRange range = {heap.chunks()[fit.hole].address, fit.size};
    if (ABSL_PREDICT_FALSE(!state_.pages.IsSurelyBacked(fit.zone, range)) &&
        (form == kInline || !state_.pages.IsBacked(range))) {
      return nullptr;
    }
    return state_.AdmitFrom(fit, bytes, owner, Traces(form), std::nullopt);
  }

  // Null unless the best fit is the home stream's own pending memory, which is always backed.
  template <Form form>
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* TryTakeAtHome(uint64_t bytes, Owner owner, Stream stream) {
    Heap& heap = state_.heap;
    const Heap::Fit fit = heap.BestCommonFit(AlignUp(bytes, kUnit), /*is_exact=*/form == kInline);
    const Chunk& hole = heap.chunks()[fit.hole];
    if (ABSL_PREDICT_FALSE(!heap.merged().IsPendingUpTo(hole, hole.address + fit.size) || !heap.has_unused_record()))
      return nullptr;
    return state_.AdmitFrom(fit, bytes, owner, Traces(form), stream);
  }

  // These two fail unless the block's tag is the one given, from Gates.
  template <Form form>
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFreeToCommon(uint64_t address, const uint32_t& tag) {
    const Heap::Found block = state_.heap.Find(address);
    const uint64_t timestamp = state_.ring.next_action();
    if (ABSL_PREDICT_FALSE(block.chunk().tag != tag || timestamp > state_.tidy_at)) return false;
    state_.BookFree(block.chunk(), timestamp, Traces(form), std::nullopt);
    state_.heap.FreeToCommon(block);
    return true;
  }

  template <Form form>
  ABSL_ATTRIBUTE_ALWAYS_INLINE bool TryFreeAtHome(uint64_t address, Stream stream, const uint32_t& tag) {
    const Heap::Found block = state_.heap.Find(address);
    const uint64_t timestamp = state_.ring.next_action();
    if (ABSL_PREDICT_FALSE((block.chunk().tag & ~kListMask) != tag || timestamp > state_.tidy_at)) return false;
    state_.BookFree(block.chunk(), timestamp, Traces(form), stream);
    state_.whole_home->last_free = timestamp;
    state_.heap.FreeAndMerge(block, timestamp);
    return true;
  }

  bool Traces(Form form) const { return form != kInline && state_.is_tracing(); }

  // The place of any request that is served without a miss. `own` is the source of its stream, or null.
  Place FindReadyPlace(const TrackedStream* own, BlockSpec spec);
  // Null on a miss, or if the host has no memory.
  void* TakeReadyPlace(const Request& request);

  // These take the locks themselves. They leave any error to the full forms, which ask again and report it.

  bool TryIdentify(Stream stream, uint64_t& id);
  // With a fence, which needs the fence lock, leaves in its place one to recycle.
  bool TryFreeOn(Stream stream, uint64_t id, uint64_t address, FenceManager::Fence* fence);

  absl::Status Start();
  void PrepareFork();
  void FinishFork(bool in_child);
  // Runs `work` under the growth mutex, and then the region callbacks outside it.
  void WithGrowthMutex(absl::FunctionRef<void()> work);
  void ReportLeaks() const;

  absl::Status FreeChecked(void* block, std::optional<Stream> stream);
  absl::Status FreeUnchecked(void* block, std::optional<Stream> stream);
  absl::Status FreeWithNoStream(uint64_t address);
  // The end of a free that may have company: waiters to wake, or lists and dead streams to clear out.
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
  EventCount room_;
  RegionNotifier notifier_;
  FailureReporter reporter_;
  std::optional<Debugger> debugger_;
  std::optional<Tracer> tracer_;
  const PoolLabels labels_{state_};
  std::optional<ForkGuard> fork_guard_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_H_
