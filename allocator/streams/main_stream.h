// Decides which stream is the main stream, and whether its frees merge into the common holes (core/merged_frees.h).
//
// Most programs make nearly all of their calls on one stream. If its frees waited in a free list of their own, they
// could not coalesce with the common holes, and the program would see two half heaps. So:
//  - The first stream to free a block becomes the main stream, and the heap starts merging its frees.
//  - A request from anyone else stops the merging. The main stream's new frees then wait in its own list like any other
//    stream's, and its earlier ones are separated out of the common holes as they get in the way.
//  - A stream that then makes a long run of requests alone becomes the main stream, and its list is merged back in.
// Each request does only a bounded share of the work of such a change.
//
// Invariant: the heap's main list is the main stream's, and the fast path's gate knows of every change.
// The allocation lock guards it.
#ifndef BFC_ALLOCATOR_STREAMS_MAIN_STREAM_H_
#define BFC_ALLOCATOR_STREAMS_MAIN_STREAM_H_

#include <cstdint>
#include <optional>

#include "allocator/state/pool_state.h"
#include "allocator/streams/tracked_stream.h"

namespace bfc {

class MainStream {
 public:
  // Unless `enabled`, there is never a main stream. `default_stream_handles` is as in PlatformTraits.
  MainStream(PoolState& state, bool enabled, uint64_t default_stream_handles)
      : state_(state), enabled_(enabled), default_stream_handles_(default_stream_handles) {}

  // Null if there is none.
  TrackedStream* stream() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) { return stream_; }
  bool Is(const TrackedStream* tracked) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
    return tracked != nullptr && tracked == stream_;
  }
  // The main stream while all of its frees are in the common holes, so that those are all that it has to search. Only
  // then can it take the fast path. Otherwise null.
  TrackedStream* fully_merged() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) { return fully_merged_; }

  // Call once before a request is placed. `key` is empty if it has no stream, and `tracked` is null if its stream is
  // not tracked yet.
  void OnRequest(std::optional<StreamKey> key, TrackedStream* tracked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
    // The fast path serves requests like these without calling here. They must not count when the full path serves
    // them either, or placement would depend on which path a request happened to take.
    if (key ? tracked != nullptr && tracked == fully_merged_ : stream_ == nullptr) return;
    const StreamKey requester = key.value_or(kNoStream);
    run_length_ = requester == last_requester_ ? run_length_ + 1 : 1;
    last_requester_ = requester;
    AdaptTo(tracked);
  }
  // Call before a free that waits for this stream alone.
  void OnFree(TrackedStream& tracked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) {
    if (stream_ == nullptr) ConsiderAsFirst(tracked);
  }

  // The main stream's frees go to its own list from here on.
  void StopMerging() ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);
  // Undoes a StopMerging that was only for the length of a wait.
  void ResumeMerging() ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);

  // Moves some of the merged frees to the main stream's own list. Does nothing while the heap is merging.
  void SeparateSome() ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);
  // Moves all of them. The heap must not be merging, and this must be frozen, because it yields the lock on the way.
  // Returns false if the host has no memory.
  [[nodiscard]] bool SeparateAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);
  // If the heap is not merging and the main stream has got past all of the merged frees, makes them free for everyone.
  void RetireIfFinished(bool stay_main) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);

  // While frozen, merging does not start again and no other stream becomes the main one. A miss relies on that while it
  // does not hold the lock.
  void SetFrozen(bool frozen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock) { frozen_ = frozen; }

 private:
  static constexpr StreamKey kNoStream = {kForever, 0};

  bool MayBecomeMain(const TrackedStream& tracked) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);
  void AdaptTo(TrackedStream* requester) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);
  void ConsiderAsFirst(TrackedStream& tracked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);
  // Also retires whatever is still merged, so the caller must have separated it or know that it is over.
  void SetMain(TrackedStream* tracked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);
  void SetFullyMerged(bool is_fully_merged) ABSL_EXCLUSIVE_LOCKS_REQUIRED(allocation_lock);

  TrackedStream* fully_merged_ ABSL_GUARDED_BY(allocation_lock) = nullptr;
  TrackedStream* stream_ ABSL_GUARDED_BY(allocation_lock) = nullptr;
  PoolState& state_;
  const bool enabled_;
  const uint64_t default_stream_handles_;
  bool frozen_ ABSL_GUARDED_BY(allocation_lock) = false;
  // Who made the latest request that counted, and how many they have made in a row.
  std::optional<StreamKey> last_requester_ ABSL_GUARDED_BY(allocation_lock);
  uint64_t run_length_ ABSL_GUARDED_BY(allocation_lock) = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STREAMS_MAIN_STREAM_H_
