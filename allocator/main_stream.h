// Decides which stream is the home stream, whose frees merge with the common holes (core/home_frees.h).
//
// The first stream to free a block becomes home at once, so a pool that is used on one stream is always
// merging. A request from anyone else divides the heap: the home stream's new frees wait in its list like
// any other's, and its earlier ones are separated out as they get in the way. A stream that then makes
// a run of requests on its own becomes home, and its list is merged back in. Each call does a bounded
// share of that work. Every method needs the allocation lock.
#ifndef BFC_ALLOCATOR_MAIN_STREAM_H_
#define BFC_ALLOCATOR_MAIN_STREAM_H_

#include <cstdint>
#include <optional>

#include "allocator/pool_state.h"

namespace bfc {

class MainStream {
 public:
  // Unless `enabled`, no stream is ever home. Handles below `legacy_handles` all name one permanent
  // stream that cannot be captured, so its calls need not ask the timeline anything.
  MainStream(PoolState& state, bool enabled, uint64_t legacy_handles)
      : state_(state), enabled_(enabled), legacy_handles_(legacy_handles) {}

  // Null if there is none.
  TrackedStream* source() const { return source_; }
  bool Is(const TrackedStream* source) const { return source != nullptr && source == source_; }

  // Call once before a request is placed. `key` is empty for no stream, and `source` is null if there is none yet.
  void NoteRequest(std::optional<StreamKey> key, TrackedStream* source) {
    // The quick paths serve some of these without a call. Placement must not depend on which.
    if (key ? source != nullptr && source == state_.whole_home : source_ == nullptr) return;
    const StreamKey requester = key.value_or(kNoStream);
    run_ = requester == requester_ ? run_ + 1 : 1;
    requester_ = requester;
    Review(source);
  }
  // Call before a free goes into the list of this source alone.
  void NoteFree(TrackedStream& source) {
    if (source_ == nullptr) ConsiderFirst(source);
  }

  // The home stream's frees go to its list from here on.
  void Divide();
  // Undoes a Divide that no request called for.
  void Reunite();
  // For a divided heap. These move some, or all, of the mixed frees to their list. The second lets
  // other threads in on the way, needs the heap frozen, and returns false if the host has no memory.
  void SeparateSome();
  [[nodiscard]] bool SeparateAll();
  // Makes the mixed frees free for all, if the home stream is known to have got past them.
  void SettleIfFinished(bool stay_home);

  // While frozen, a divided heap stays so and no other stream becomes home. A miss relies on that
  // when it lets go of the lock.
  void Freeze(bool frozen) { frozen_ = frozen; }

 private:
  static constexpr StreamKey kNoStream = {kForever, 0};

  bool MayBeHome(const TrackedStream& source) const;
  void Review(TrackedStream* source);
  void ConsiderFirst(TrackedStream& source);
  void SetHome(TrackedStream* source);
  // Opens and closes the inline paths to match.
  void Publish(bool is_whole);

  PoolState& state_;
  const bool enabled_;
  const uint64_t legacy_handles_;
  TrackedStream* source_ = nullptr;
  bool frozen_ = false;
  std::optional<StreamKey> requester_;  // Who made the latest request that counted.
  uint64_t run_ = 0;                    // How many such requests they have made in a row.
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_MAIN_STREAM_H_
