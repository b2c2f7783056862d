#include "allocator/streams/source_table.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace bfc {

Source* SourceTable::FindInMap(StreamKey key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : recent_ = found->second;
}

Source* SourceTable::FindKept(Stream stream) const {
  for (const auto& source : sources_) {
    if (source->kept && source->stream.handle == stream.handle) return source.get();
  }
  return nullptr;
}

Source& SourceTable::Add(StreamKey key, Stream stream, bool kept, std::unique_ptr<Capture> capture) {
  auto source =
      std::make_unique<Source>(Source{.key = key, .stream = stream, .capture = std::move(capture), .kept = kept});
  source->marks.reserve(Source::kUsualMarks + 1);
  SourceSet alone = {source.get()};
  StockLane();
  sources_.reserve(std::bit_ceil(sources_.size() + 1));
  by_key_[key] = source.get();
  source->lane = TakeLane(std::move(alone));
  return *sources_.emplace_back(std::move(source));
}

void SourceTable::Forget(Source& source) {
  if (std::exchange(source.forgotten, true)) return;
  source.kept = false;
  by_key_.erase(source.key);
  recent_ = nullptr;
}

void SourceTable::StockLane() {
  if (!free_lanes_.empty()) return;
  free_lanes_.reserve(std::bit_ceil(lanes_.size()));
  lanes_.emplace_back();
  free_lanes_.push_back(last_lane());
}

uint32_t SourceTable::TakeLane(SourceSet sources) {
  const uint32_t lane = free_lanes_.back();
  free_lanes_.pop_back();
  lanes_[lane] = std::move(sources);
  return lane;
}

void SourceTable::DropLane(uint32_t lane) {
  free_lanes_.push_back(lane);
  lanes_[lane].clear();
}

uint32_t SourceTable::LaneFor(SourceSet sources) {
  if (sources.size() == 1) return sources.front()->lane;
  std::sort(sources.begin(), sources.end(), [](const Source* a, const Source* b) { return a->lane < b->lane; });
  if (const auto found = joint_lanes_.find(sources); found != joint_lanes_.end()) return found->second;
  StockLane();
  uint32_t& lane = joint_lanes_[sources];
  for (Source* source : sources) ++source->users;
  return lane = TakeLane(std::move(sources));
}

uint64_t SourceTable::Completed(uint32_t lane) const {
  uint64_t completed = kForever;
  for (const Source* source : lanes_[lane]) completed = std::min(completed, source->completed);
  return completed;
}

bool SourceTable::WaitsForGraph(uint32_t lane) const {
  return std::any_of(lanes_[lane].begin(), lanes_[lane].end(),
                     [](const Source* source) { return source->capture != nullptr && source->completed != kForever; });
}

SourceTable::Uses& SourceTable::AddUse(uint64_t address, Source& source) {
  auto found = uses_.find(address);
  if (found == uses_.end()) {
    found = uses_.emplace(address, Uses{{&source}}).first;
    ++source.users;
  }
  Uses& uses = found->second;
  if (std::find(uses.sources.begin(), uses.sources.end(), &source) == uses.sources.end()) {
    uses.sources.push_back(&source);
    ++source.users;
  }
  return uses;
}

void SourceTable::DropUses(uint64_t address) {
  const auto found = uses_.find(address);
  for (Source* source : found->second.sources) --source->users;
  uses_.erase(found);
}

std::vector<std::unique_ptr<Source>> SourceTable::Prune(absl::FunctionRef<bool(uint32_t)> is_empty) {
  std::vector<std::unique_ptr<Source>> dropped;
  dropped.reserve(sources_.size());
  std::erase_if(joint_lanes_, [&](const auto& joint) {
    if (!is_empty(joint.second)) return false;
    for (Source* source : joint.first) --source->users;
    DropLane(joint.second);
    return true;
  });

  for (std::unique_ptr<Source>& source : sources_) {
    const bool over = source->completed >= (source->capture != nullptr ? kForever : source->last_free);
    if (source->kept || source->users != 0 || !over || !is_empty(source->lane)) continue;
    Forget(*source);
    DropLane(source->lane);
    dropped.push_back(std::move(source));
  }
  std::erase(sources_, nullptr);
  crowded_at_ = 2 * lanes_in_use() + kRoomyLanes;
  return dropped;
}

}  // namespace bfc
