// Everything that the allocation lock guards, and the bookkeeping that each allocation and free does.
//
// A pool has three locks, taken in this order: the growth mutex, held through a miss; the fence
// lock, held while fences are placed or read; and the allocation lock, under which nothing calls a
// driver, a backing or the user.
#ifndef BFC_ALLOCATOR_POOL_STATE_H_
#define BFC_ALLOCATOR_POOL_STATE_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "absl/base/attributes.h"
#include "absl/base/optimization.h"
#include "allocator/core/placement.h"
#include "allocator/growth/grower.h"
#include "allocator/history/labels.h"
#include "allocator/history/snapshot_ring.h"
#include "allocator/history/trace_log.h"
#include "allocator/streams/stream_table.h"

namespace bfc {

// A request as the caller made it.
struct Ask {
  uint64_t bytes = 0;
  uint64_t alignment = 0;
  bool may_fail = false;
  const void* caller = nullptr;  // Where a call stack starts.
  std::optional<Stream> stream;
  bool upper = false;
  bool has_missed = false;  // Pool::TryAllocate has looked for a place already.
};

struct Request {
  uint64_t bytes = 0;
  BlockSpec spec;
  Owner owner;
  std::optional<Stream> stream;
  StreamKey key;  // Of `stream`.
  bool may_fail = false;

  bool in_capture() const { return key.capture != 0; }
};

// Which of the quick paths are open, worked out ahead so that each has one thing to test.
struct Gates {
  bool inline_plain = false;
  bool inline_stream_0 = false;
  // The tag of a block that the path may free, less its list if on a stream. While a path is shut, as
  // when requests are waiting for room, it is one that no block has.
  uint32_t inline_plain_tag = kSentinelTag;
  uint32_t inline_stream_0_tag = kSentinelTag;
  uint32_t plain_tag = kSentinelTag;
  uint32_t stream_tag = kSentinelTag;
};

struct PoolState : PoolMemory {
  PoolState(bool classic, uint64_t page_bytes, uint64_t history) : PoolMemory(classic, page_bytes), ring(history) {}

  bool is_tracing() const { return actions != nullptr; }

  // Books a block that the heap has just made live.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* Admit(Chunk& block, uint64_t size, uint64_t bytes, Owner owner, bool traces,
                                           std::optional<Stream> stream, uint64_t alignment = kUnit) {
    const uint64_t in_use = bytes_in_use += size;
    if (ABSL_PREDICT_FALSE(in_use > peak_bytes_in_use)) peak_bytes_in_use = in_use;
    if (ABSL_PREDICT_FALSE(size > largest_alloc_size)) largest_alloc_size = size;
    block.label = owner.label;
    block.step = owner.step;
    block.live.padding = size - bytes;
    block.live.id = ++allocs;
    const uint64_t address = block.address;
    ring.Record(block.action = ring.next_action(), in_use);
    if (ABSL_PREDICT_FALSE(traces)) {
      Trace(block, Action::AlignmentFlags(alignment) | (stream ? Action::kOnStream : 0), stream.value_or(Stream()));
    }
    // No region starts at 0. Saying so spares the callers a test, and the registers that their next try needs.
    if (address == 0) __builtin_unreachable();
    return reinterpret_cast<void*>(address);
  }

  // Cuts the block from the front of a common hole, and books it. A stream must be the home stream.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* AdmitFrom(const Heap::Fit& fit, uint64_t bytes, Owner owner, bool traces,
                                               std::optional<Stream> stream) {
    void* block = nullptr;
    heap.TakeFront(fit, /*on_main_stream=*/stream.has_value(), [&](Chunk& chunk) ABSL_ATTRIBUTE_ALWAYS_INLINE {
      block = Admit(chunk, fit.size, bytes, owner, traces, stream);
    });
    return block;
  }

  void* Admit(ChunkRef ref, const Request& request) {
    Chunk& block = heap.chunks()[ref];
    return Admit(block, block.size, request.bytes, request.owner, is_tracing(), request.stream, request.spec.alignment);
  }

  // Books the free of a block that is still live in the heap. `timestamp` is the ring's next action.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void BookFree(const Chunk& block, uint64_t timestamp, bool traces,
                                             std::optional<Stream> stream) {
    ring.Record(timestamp, bytes_in_use -= block.size);
    if (ABSL_PREDICT_FALSE(traces)) {
      Trace(block, Action::kFree | (stream ? Action::kOnStream : 0), stream.value_or(Stream()));
    }
  }

  // Returns the free's timestamp.
  uint64_t BookFree(ChunkRef ref, std::optional<Stream> stream) {
    const uint64_t timestamp = ring.next_action();
    BookFree(heap.chunks()[ref], timestamp, is_tracing(), stream);
    return timestamp;
  }

  // Frees the block that the heap's FindLive found, into `list`. Returns the free's timestamp.
  uint64_t Discharge(ChunkRef& link, FreeListId list, std::optional<Stream> stream) {
    const uint64_t timestamp = BookFree(link, stream);
    heap.Free(link, list, timestamp);
    if (heap.lists().may_hold_any()) ScheduleTidying();
    return timestamp;
  }

  // A pool that never misses would never look at its lists, so while they hold anything a free leaves
  // the inline path now and then to do that.
  static constexpr uint64_t kActionsPerTidying = 256;
  void ScheduleTidying() { tidy_at = std::min(tidy_at, ring.actions() + kActionsPerTidying); }
  bool IsTidyingDue() const { return ring.actions() >= tidy_at; }

  ABSL_ATTRIBUTE_NOINLINE void Trace(const Chunk& block, uint64_t flags, Stream stream) {
    actions->Put(ring.actions(), {Ticks(), block.address, block.size | flags, block.step, stream.handle,
                                  block.live.padding, block.label, ThreadId()});
  }

  // Makes a claimed, finished hole free for everyone.
  void Retire(Place hole) {
    TraceRetirement(hole.address, hole.size);
    heap.Retire(hole);
  }

  void TraceRetirement(uint64_t address, uint64_t bytes) {
    if (retirement_log.is_on()) retirement_log.Add(Note::Now(Note::Kind::kRetired, bytes, address));
  }

  // Reasons for allocations to leave the inline path.
  static constexpr uint32_t kSampling = 1;  // Call stacks are being taken.
  static constexpr uint32_t kQueueing = 2;  // A miss needs other requests to wait for the growth mutex.
  static constexpr uint32_t kSpecial = 4;   // The pool needs more than the inline path does, in frees too.

  // Needs no lock.
  void Detour(uint32_t reason, bool on) { on ? detours |= reason : detours &= ~reason; }

  // Call after a change to anything that it reads.
  void UpdateGates() {
    const bool is_usual = waiters == 0 && !forked && (detours & kSpecial) == 0;
    const bool has_home = heap.merged().list() != kCommonList;
    const bool is_lean = !is_tracing() && heap.splits_exactly();
    const auto tag = [is_usual](bool is_open) { return is_usual && is_open ? kLiveTag : kSentinelTag; };
    gates.inline_plain = is_lean && !has_home;
    gates.inline_stream_0 = is_lean && home_handles != 0;
    gates.inline_plain_tag = tag(gates.inline_plain);
    gates.inline_stream_0_tag = tag(gates.inline_stream_0);
    gates.plain_tag = tag(!has_home);
    gates.stream_tag = tag(true);
  }

  // Needs no lock. 0 turns it off.
  void SampleStacks(uint64_t interval) {
    stack_interval = interval;
    Detour(kSampling, interval != 0);
  }

  uint64_t frees() const { return ring.actions() - allocs; }

  uint64_t bytes_in_use = 0;
  uint64_t peak_bytes_in_use = 0;
  uint64_t largest_alloc_size = 0;
  uint64_t allocs = 0;
  SnapshotRing ring;
  EventRing<Action>* actions = nullptr;  // Null unless a trace is running.
  std::atomic<uint32_t> detours = 0;     // Needs no lock.

  Gates gates;
  uint64_t tidy_at = kForever;
  // The home stream, while the common holes are all that it has to search. Otherwise null.
  TrackedStream* whole_home = nullptr;
  // The handles below this name that stream. Read without the lock, it is only a hint.
  std::atomic<uint64_t> home_handles = 0;
  uint32_t waiters = 0;
  // In a forked child whose backing cannot be used there. Set before the child has a second thread.
  bool forked = false;

  uint64_t failures = 0;
  uint64_t allocs_when_cleared = 0;
  uint64_t frees_when_cleared = 0;
  StreamTable sources;

  // These need no lock.
  std::atomic<uint64_t> stack_interval = 0;
  NoteLog failure_log;
  NoteLog work_log;
  NoteLog retirement_log;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_STATE_H_
