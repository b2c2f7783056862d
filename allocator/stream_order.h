// Frees that are ordered on streams: which list they wait in, and what ends their wait.
//
// A free goes into the list of the sources that may still touch the block. Its own stream can take
// from that list at once. Anyone else gets the memory after Poll finds the wait over, behind a
// device-side wait (Borrow), or after the host has blocked (Drain). The same holds for the frees of
// the home stream, which wait inside the common holes.
//
// Thread-safe. Callers hold neither the fence lock nor the allocation lock.
#ifndef BFC_ALLOCATOR_STREAM_ORDER_H_
#define BFC_ALLOCATOR_STREAM_ORDER_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/main_stream.h"
#include "allocator/pool_state.h"
#include "allocator/streams/fence_manager.h"

namespace bfc {

class StreamOrder {
 public:
  StreamOrder(PoolState& state, std::shared_ptr<Timeline> timeline, bool keep_streams, uint64_t legacy_handles)
      : state_(state),
        fencer_(std::move(timeline)),
        can_wait_(fencer_.timeline() == nullptr || fencer_.timeline()->can_wait()),
        keep_streams_(keep_streams),
        // Frees that merge share the later one's wait, and where nothing can hurry a wait that is not allowed.
        merged_(state, /*enabled=*/can_wait_, legacy_handles) {}

  FenceManager& fencer() { return fencer_; }
  MainStream& home() { return merged_; }
  // If false, no stream is kept, no list is awaitable, and only Poll ends a free.
  bool can_wait() const { return can_wait_; }

  // Frees any block, in the order of `stream` if there is one. An error leaves the block live.
  absl::Status Free(uint64_t address, std::optional<Stream> stream, StreamKey key);
  absl::Status AddUse(uint64_t address, Stream stream);
  absl::Status Keep(Stream stream);
  absl::Status Forget(Stream stream);
  bool IsAnyCaptureOpen();
  // For a caller that is about to tidy. Needs the allocation lock.
  void RescheduleTidying();

  // The rest needs the growth mutex, or a pool that nobody else is using.

  // Keeps the home stream as it is, for as long as it lives; see MainStream::Freeze.
  class Freeze {
   public:
    explicit Freeze(StreamOrder& streams) : streams_(streams) { Set(true); }
    ~Freeze() { Set(false); }

    Freeze(const Freeze&) = delete;
    Freeze& operator=(const Freeze&) = delete;

   private:
    void Set(bool frozen) {
      SpinLockHolder hold(streams_.state_.lock);
      streams_.merged_.Freeze(frozen);
    }

    StreamOrder& streams_;
  };

  // Which lists a call looks at. Only kAll takes longer with more streams or more pending frees.
  enum class Scope {
    kQuiet,  // A few, in turn, and of their streams only those that have not freed for a while.
    kSome,   // A few, in turn.
    kAll,
  };

  // Makes sure that there is a source for a request's capture.
  absl::Status Follow(Stream stream, StreamKey key);
  // Moves frees that are over to the common list. Never blocks, and is safe during a capture.
  absl::Status Poll(Scope scope);
  // The lists that a stream could wait for, sorted. Unlike the other methods, needs the allocation lock.
  std::vector<FreeListId> AwaitableLists(Scope scope);
  // Makes the request's stream wait for every free in a claimed place, and then commits the place.
  // Returns null, with the place still claimed, if some free has no fence.
  absl::StatusOr<void*> Borrow(const Request& request, Place claimed);
  // Blocks until all frees but those of graphs are over. Returns false if a capture forbids that. Needs a Freeze.
  absl::StatusOr<bool> Drain();
  // Blocks until no work can touch any of the pool. Returns false if a capture forbids that.
  bool AwaitEverything();
  // Gives every fence and capture back to the timeline, for good.
  void Close();

 private:
  // The latest free that must be awaited on each source.
  using Timestamps = std::vector<std::pair<TrackedStream*, uint64_t>>;

  // These need the allocation lock.
  TrackedStream& SourceFor(Stream stream, StreamKey key);
  TrackedStream& Stranger();
  void NoteDates(const Chunk& piece, Timestamps& timestamps) const;
  Timestamps SourcesToPoll(const std::vector<FreeListId>& lists, Scope scope) const;
  StreamSet SourcesOfFree(const Chunk& block, std::optional<Stream> stream, StreamKey key);
  TrackedStream* UnfinishedOrigin(const Chunk& block) const;
  void RetireFinished(const std::vector<FreeListId>& lists, Scope scope);

  // These need the fence lock.
  absl::Status MakeRoomForMark(TrackedStream& source);
  // Needs the allocation lock too.
  void SealEarlierFrees(FreeListId list, const StreamSet& sources, const std::vector<FenceManager::Fence>& fences);
  absl::Status FollowLocked(Stream stream, StreamKey key);

  absl::StatusOr<bool> Await(const Timestamps& timestamps);
  absl::StatusOr<StreamKey> IdentifyOutsideCapture(Stream stream, const char* verb) const;

  PoolState& state_;
  FenceManager fencer_;
  const bool can_wait_;
  const bool keep_streams_;
  MainStream merged_;
  bool may_have_open_capture_ = false;  // Under the fence lock.
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STREAM_ORDER_H_
