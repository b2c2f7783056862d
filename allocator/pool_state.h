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
#include "allocator/streams/source_table.h"

namespace bfc {

// A request as the caller made it.
struct Ask {
  uint64_t bytes = 0;
  uint64_t alignment = 0;
  bool may_fail = false;
  const void* caller = nullptr;  // Where a call stack starts.
  std::optional<Stream> stream;
  bool upper = false;
};

struct Request {
  uint64_t bytes = 0;
  Shape shape;
  Owner owner;
  std::optional<Stream> stream;
  StreamKey key;  // Of `stream`.
  bool may_fail = false;

  bool in_capture() const { return key.capture != 0; }
};

struct PoolState : PoolMemory {
  PoolState(bool classic, uint64_t page_bytes, uint64_t history) : PoolMemory(classic, page_bytes), ring(history) {}

  // Books a block that the heap has just made live.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void* Admit(ChunkRef ref, uint64_t bytes, Owner owner, std::optional<Stream> stream,
                                           uint64_t alignment = kUnit) {
    Chunk& block = heap.chunks()[ref];
    const uint64_t size = block.size;
    const uint64_t in_use = bytes_in_use += size;
    if (ABSL_PREDICT_FALSE(in_use > peak_bytes_in_use)) peak_bytes_in_use = in_use;
    if (ABSL_PREDICT_FALSE(size > largest_alloc_size)) largest_alloc_size = size;
    block.label = owner.label;
    block.step = owner.step;
    block.live.padding = size - bytes;
    block.live.id = ++allocs;
    block.action = ring.Record(in_use);
    if (ABSL_PREDICT_FALSE(actions != nullptr)) {
      Trace(block, Action::AlignmentFlags(alignment) | (stream ? Action::kOnStream : 0), stream.value_or(Stream()));
    }
    return reinterpret_cast<void*>(block.address);
  }

  void* Admit(ChunkRef ref, const Request& request) {
    return Admit(ref, request.bytes, request.owner, request.stream, request.shape.alignment);
  }

  // Books the free of a block that is still live in the heap. Returns the free's date.
  ABSL_ATTRIBUTE_ALWAYS_INLINE uint64_t BookFree(ChunkRef ref, std::optional<Stream> stream) {
    const Chunk& block = heap.chunks()[ref];
    const uint64_t date = ring.Record(bytes_in_use -= block.size);
    if (ABSL_PREDICT_FALSE(actions != nullptr)) {
      Trace(block, Action::kFree | (stream ? Action::kOnStream : 0), stream.value_or(Stream()));
    }
    return date;
  }

  // Frees the block that the heap's FindLive found, into `lane`. Returns the free's date.
  uint64_t Discharge(ChunkRef& link, Lane lane, std::optional<Stream> stream) {
    const uint64_t date = BookFree(link, stream);
    heap.Free(link, lane, date);
    if (heap.lanes().may_hold_any()) ScheduleTidying();
    return date;
  }

  // A pool that never misses would never look at its lanes, so while they hold anything a free leaves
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

  void UpdateFreeTags() {
    stream_tag = waiters == 0 && !forked && (detours & kSpecial) == 0 ? kLiveTag : kEdgeTag;
    plain_tag = heap.home().lane() == kCommonLane ? stream_tag : kEdgeTag;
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

  // The tag, less its lane on a stream, of a block whose free needs no more than the hot path. While
  // every free needs more, as when requests are waiting for room, it is one that no block has, which
  // spares the hot path a test.
  uint32_t plain_tag = kLiveTag;
  uint32_t stream_tag = kLiveTag;
  uint64_t tidy_at = kForever;
  // The home stream, while the common holes are all that it has to search. Otherwise null.
  Source* inline_home = nullptr;
  // The handles below this name that stream. Read without the lock, it is only a hint.
  std::atomic<uint64_t> inline_handles = 0;
  uint32_t waiters = 0;
  // In a forked child whose backing cannot be used there. Set before the child has a second thread.
  bool forked = false;

  uint64_t failures = 0;
  uint64_t allocs_when_cleared = 0;
  uint64_t frees_when_cleared = 0;
  SourceTable sources;

  // These need no lock.
  std::atomic<uint64_t> stack_interval = 0;
  NoteLog failure_log;
  NoteLog work_log;
  NoteLog retirement_log;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_STATE_H_
