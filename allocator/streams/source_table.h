// The sources that a pool knows, the lanes in which their frees wait, and the blocks that they share.
//
// A lane stands for a set of sources, and its frees are over when all of them have caught up. Lanes
// count from 1. Calls no driver. Guarded by the allocation lock; Prune needs the fence lock too, so
// a holder of either may keep a Source pointer. A call that throws has changed nothing.
#ifndef BFC_ALLOCATOR_STREAMS_SOURCE_TABLE_H_
#define BFC_ALLOCATOR_STREAMS_SOURCE_TABLE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/streams/source.h"

namespace bfc {

using SourceSet = std::vector<Source*>;

class SourceTable {
 public:
  // The streams, other than the one that frees it, that a live block is used on.
  struct Uses {
    SourceSet sources;
    uint64_t born_in_capture = 0;
  };

  Source* Find(StreamKey key) { return recent_ != nullptr && recent_->key == key ? recent_ : FindInMap(key); }
  // The kept stream with this handle, for when the stream cannot be asked for its id.
  Source* FindKept(Stream stream) const;
  Source& Add(StreamKey key, Stream stream, bool kept, std::unique_ptr<Capture> capture);
  // Find no longer gives the source, which lives on until its frees are over.
  void Forget(Source& source);
  const std::vector<std::unique_ptr<Source>>& sources() const { return sources_; }

  uint32_t LaneFor(SourceSet sources);
  uint32_t last_lane() const { return lanes_.size() - 1; }
  // Empty for a lane that is not in use.
  const SourceSet& SourcesOf(uint32_t lane) const { return lanes_[lane]; }
  // The lane's frees up to this date are over.
  uint64_t Completed(uint32_t lane) const;
  bool WaitsForGraph(uint32_t lane) const;

  Uses& AddUse(uint64_t address, Source& source);
  const Uses& UsesOf(uint64_t address) const { return uses_.at(address); }
  void DropUses(uint64_t address);

  // Drops the lanes and sources that nothing needs, and returns the sources.
  std::vector<std::unique_ptr<Source>> Prune(absl::FunctionRef<bool(uint32_t lane)> is_empty);
  // So much has been added since the last Prune that another is due.
  bool is_crowded() const { return lanes_in_use() > crowded_at_; }
  size_t lanes_in_use() const { return lanes_.size() - free_lanes_.size(); }

 private:
  static constexpr size_t kRoomyLanes = 32;

  Source* FindInMap(StreamKey key);
  // Makes sure that TakeLane, and any number of DropLanes, cannot throw.
  void StockLane();
  uint32_t TakeLane(SourceSet sources);
  void DropLane(uint32_t lane);

  Source* recent_ = nullptr;
  std::unordered_map<StreamKey, Source*, StreamKey::Hash> by_key_;
  std::vector<std::unique_ptr<Source>> sources_;
  std::vector<SourceSet> lanes_ = {{}};
  std::vector<uint32_t> free_lanes_;
  std::map<SourceSet, uint32_t> joint_lanes_;
  std::unordered_map<uint64_t, Uses> uses_;
  size_t crowded_at_ = kRoomyLanes;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_STREAMS_SOURCE_TABLE_H_
