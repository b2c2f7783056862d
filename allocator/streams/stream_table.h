// The sources that a pool knows, the lists in which their frees wait, and the blocks that they share.
//
// A list stands for a set of sources, and its frees are over when all of them have caught up. PendingLists
// count from 1. Calls no driver. Guarded by the allocation lock; Prune needs the fence lock too, so
// a holder of either may keep a TrackedStream pointer. A call that throws has changed nothing.
#ifndef BFC_ALLOCATOR_STREAMS_STREAM_TABLE_H_
#define BFC_ALLOCATOR_STREAMS_STREAM_TABLE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/streams/tracked_stream.h"

namespace bfc {

using StreamSet = std::vector<TrackedStream*>;

class StreamTable {
 public:
  // The streams, other than the one that frees it, that a live block is used on.
  struct Uses {
    StreamSet sources;
    uint64_t born_in_capture = 0;
  };

  TrackedStream* Find(StreamKey key) { return recent_ != nullptr && recent_->key == key ? recent_ : FindInMap(key); }
  // The kept stream with this handle, for when the stream cannot be asked for its id.
  TrackedStream* FindKept(Stream stream) const;
  TrackedStream& Add(StreamKey key, Stream stream, bool kept, std::unique_ptr<Capture> capture);
  // Find no longer gives the source, which lives on until its frees are over.
  void Forget(TrackedStream& source);
  const std::vector<std::unique_ptr<TrackedStream>>& sources() const { return sources_; }

  uint32_t ListFor(StreamSet sources);
  uint32_t last_list() const { return lists_.size() - 1; }
  // Empty for a list that is not in use.
  const StreamSet& SourcesOf(uint32_t list) const { return lists_[list]; }
  // The list's frees up to this timestamp are over.
  uint64_t Completed(uint32_t list) const;
  bool WaitsForGraph(uint32_t list) const;

  Uses& AddUse(uint64_t address, TrackedStream& source);
  const Uses& UsesOf(uint64_t address) const { return uses_.at(address); }
  void DropUses(uint64_t address);

  // Drops the lists and sources that nothing needs, and returns the sources.
  std::vector<std::unique_ptr<TrackedStream>> Prune(absl::FunctionRef<bool(uint32_t list)> is_empty);
  // So much has been added since the last Prune that another is due.
  bool is_crowded() const { return lists_in_use() > crowded_at_; }
  size_t lists_in_use() const { return lists_.size() - unused_ids_.size(); }

 private:
  static constexpr size_t kListsBeforePrune = 32;

  TrackedStream* FindInMap(StreamKey key);
  // Makes sure that TakeListId, and any number of DropLanes, cannot throw.
  void ReserveListId();
  uint32_t TakeListId(StreamSet sources);
  void DropList(uint32_t list);

  TrackedStream* recent_ = nullptr;
  std::unordered_map<StreamKey, TrackedStream*, StreamKey::Hash> by_key_;
  std::vector<std::unique_ptr<TrackedStream>> sources_;
  std::vector<StreamSet> lists_ = {{}};
  std::vector<uint32_t> unused_ids_;
  std::map<StreamSet, uint32_t> joint_lists_;
  std::unordered_map<uint64_t, Uses> uses_;
  size_t crowded_at_ = kListsBeforePrune;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STREAMS_STREAM_TABLE_H_
