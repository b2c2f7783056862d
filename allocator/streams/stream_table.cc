#include "allocator/streams/stream_table.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace bfc {

TrackedStream* StreamTable::FindInMap(StreamKey key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : recent_ = found->second;
}

TrackedStream* StreamTable::FindKept(Stream stream) const {
  for (const auto& source : sources_) {
    if (source->kept && source->stream.handle == stream.handle) return source.get();
  }
  return nullptr;
}

TrackedStream& StreamTable::Add(StreamKey key, Stream stream, bool kept, std::unique_ptr<Capture> capture) {
  auto source = std::make_unique<TrackedStream>(
      TrackedStream{.key = key, .stream = stream, .capture = std::move(capture), .kept = kept});
  source->marks.reserve(TrackedStream::kUsualMarks + 1);
  StreamSet alone = {source.get()};
  ReserveListId();
  sources_.reserve(std::bit_ceil(sources_.size() + 1));
  by_key_[key] = source.get();
  source->list = TakeListId(std::move(alone));
  return *sources_.emplace_back(std::move(source));
}

void StreamTable::Forget(TrackedStream& source) {
  if (std::exchange(source.forgotten, true)) return;
  source.kept = false;
  by_key_.erase(source.key);
  recent_ = nullptr;
}

void StreamTable::ReserveListId() {
  if (!unused_ids_.empty()) return;
  unused_ids_.reserve(std::bit_ceil(lists_.size()));
  lists_.emplace_back();
  unused_ids_.push_back(last_list());
}

uint32_t StreamTable::TakeListId(StreamSet sources) {
  const uint32_t list = unused_ids_.back();
  unused_ids_.pop_back();
  lists_[list] = std::move(sources);
  return list;
}

void StreamTable::DropList(uint32_t list) {
  unused_ids_.push_back(list);
  lists_[list].clear();
}

uint32_t StreamTable::ListFor(StreamSet sources) {
  if (sources.size() == 1) return sources.front()->list;
  std::sort(sources.begin(), sources.end(),
            [](const TrackedStream* a, const TrackedStream* b) { return a->list < b->list; });
  if (const auto found = joint_lists_.find(sources); found != joint_lists_.end()) return found->second;
  ReserveListId();
  uint32_t& list = joint_lists_[sources];
  for (TrackedStream* source : sources) ++source->users;
  return list = TakeListId(std::move(sources));
}

uint64_t StreamTable::Completed(uint32_t list) const {
  uint64_t completed = kForever;
  for (const TrackedStream* source : lists_[list]) completed = std::min(completed, source->completed);
  return completed;
}

bool StreamTable::WaitsForGraph(uint32_t list) const {
  return std::any_of(lists_[list].begin(), lists_[list].end(), [](const TrackedStream* source) {
    return source->capture != nullptr && source->completed != kForever;
  });
}

StreamTable::Uses& StreamTable::AddUse(uint64_t address, TrackedStream& source) {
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

void StreamTable::DropUses(uint64_t address) {
  const auto found = uses_.find(address);
  for (TrackedStream* source : found->second.sources) --source->users;
  uses_.erase(found);
}

std::vector<std::unique_ptr<TrackedStream>> StreamTable::Prune(absl::FunctionRef<bool(uint32_t)> is_empty) {
  std::vector<std::unique_ptr<TrackedStream>> dropped;
  dropped.reserve(sources_.size());
  std::erase_if(joint_lists_, [&](const auto& joint) {
    if (!is_empty(joint.second)) return false;
    for (TrackedStream* source : joint.first) --source->users;
    DropList(joint.second);
    return true;
  });

  for (std::unique_ptr<TrackedStream>& source : sources_) {
    const bool over = source->completed >= (source->capture != nullptr ? kForever : source->last_free);
    if (source->kept || source->users != 0 || !over || !is_empty(source->list)) continue;
    Forget(*source);
    DropList(source->list);
    dropped.push_back(std::move(source));
  }
  std::erase(sources_, nullptr);
  crowded_at_ = 2 * lists_in_use() + kListsBeforePrune;
  return dropped;
}

}  // namespace bfc
