#include "allocator/debugger.h"

#include <algorithm>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "allocator/base/align.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/format.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/misuse.h"

namespace bfc {
namespace {

constexpr uint8_t kGuardByte = 0xab;
constexpr uint8_t kFreedByte = 0xdd;
// With split=classic, padding can run to 128 MiB.
constexpr uint64_t kLongestGuard = 2 * kUnit;
constexpr uint64_t kLongestRead = 4 * kMiB;
constexpr uint64_t kQuarantineBytes = 256 * kMiB;
constexpr size_t kQuarantineBlocks = 4096;

AddressRange GuardOf(Place place, uint64_t requested) {
  return {place.address + requested, std::min(place.size - requested, kLongestGuard)};
}

}  // namespace

Debugger::Block Debugger::Describe(ChunkRef ref) const {
  const Chunk& chunk = state_.heap.chunks()[ref];
  return {{ref, chunk.address, chunk.size}, chunk.size - chunk.live.padding, HoldLabel(chunk.label)};
}

bool Debugger::IsUsedByGraph(const Chunk& chunk) const {
  if ((chunk.tag & kMultiStreamTag) == 0) return false;
  const StreamSet& sources = state_.sources.UsesOf(chunk.address).sources;
  return std::any_of(sources.begin(), sources.end(),
                     [](const TrackedStream* source) { return source->capture != nullptr; });
}

absl::Status Debugger::Fill(AddressRange range, uint8_t value) {
  return config_.access != nullptr ? config_.access->Fill(range, value) : absl::OkStatus();
}

absl::Status Debugger::Check(const Block& block, AddressRange range, uint8_t value, const char* what) {
  if (config_.access == nullptr) return absl::OkStatus();
  std::vector<uint8_t> seen;
  for (uint64_t address = range.address; address < range.end(); address += seen.size()) {
    seen.resize(std::min(kLongestRead, range.end() - address));
    BFC_RETURN_IF_ERROR(config_.access->Read({address, seen.size()}, seen.data()));
    // All are the first byte if each is the next, which memcmp finds out far sooner than a search.
    if (seen.front() == value && std::equal(seen.begin() + 1, seen.end(), seen.begin())) continue;

    const auto wrong = std::find_if(seen.begin(), seen.end(), [value](uint8_t byte) { return byte != value; });
    const std::string message = Formatted("%s found a %s, at byte %d of %s", Printable(config_.name), what,
                                          address - block.place.address + (wrong - seen.begin()),
                                          DescribeBlock(block.place.address, block.requested, block.label.id()));
    if (logs_++ < config_.max_logs) PrintError(message);
    damage_.Update(absl::DataLossError(message));
    return Fill(range, value);  // So that it is reported once.
  }
  return absl::OkStatus();
}

absl::Status Debugger::CheckGuard(const Block& block) {
  return Check(block, GuardOf(block.place, block.requested), kGuardByte, "write past the end");
}

absl::Status Debugger::CheckFill(const Block& block) {
  return Check(block, {block.place.address, block.place.size}, kFreedByte, "write after free");
}

void Debugger::Guard(uint64_t address) try {
  SpinLockHolder debug_hold(lock_);
  if (streams_.IsAnyCaptureOpen()) return;
  Block block;
  {
    SpinLockHolder hold(state_.lock);
    block = Describe(state_.heap.FindLive(address));
    // Work from before the block was freed may still be running in what a stream reuses.
    if (state_.heap.chunks()[block.place.first].tag != kLiveTag) return;
  }
  if (!Fill(GuardOf(block.place, block.requested), kGuardByte).ok()) return;
  SpinLockHolder hold(state_.lock);
  state_.heap.chunks()[block.place.first].tag |= kGuardedTag;
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): better unguarded than lost.
}

absl::Status Debugger::NotLive(uint64_t address) const {
  for (const Block& block : quarantine_) {
    if (address - block.place.address >= block.place.size) continue;
    return absl::InvalidArgumentError(
        Formatted("cannot free %#x: %s is already free (a double free, or a use after free)", address,
                  DescribeBlock(block.place.address, block.requested, block.label.id())));
  }
  return NotALiveBlock(state_, "free", address);
}

absl::StatusOr<bool> Debugger::Quarantine(uint64_t address, std::optional<Stream> stream) {
  SpinLockHolder debug_hold(lock_);
  StreamKey key;
  if (stream) {
    BFC_ASSIGN_OR_RETURN(key, streams_.fencer().Identify(*stream));
  }
  const bool can_touch = key.capture == 0 && !streams_.IsAnyCaptureOpen();
  Block block;
  bool is_guarded;
  bool has_work;
  bool can_finish;
  {
    SpinLockHolder hold(state_.lock);
    const ChunkRef ref = state_.heap.FindLive(address);
    if (ref == kNoChunk) return NotLive(address);
    Chunk& chunk = state_.heap.chunks()[ref];
    block = Describe(ref);
    is_guarded = (chunk.tag & kGuardedTag) != 0;
    chunk.tag &= ~kGuardedTag;
    has_work = stream || chunk.tag != kLiveTag;
    can_finish = !has_work || (streams_.can_wait() && !IsUsedByGraph(chunk));
  }
  if (!can_touch) return false;
  // A driver's error here would come again at every try, and must not keep the block from being freed.
  if (has_work && can_finish && !streams_.fencer().timeline()->BlockOnAll().ok()) return false;
  if (is_guarded && !CheckGuard(block).ok()) return false;
  if (!can_finish || pauses_ != 0) return false;

  const uint64_t most_bytes = std::min(kQuarantineBytes, config_.limit / 8);
  while (quarantine_.size() >= kQuarantineBlocks || quarantined_bytes_ > most_bytes) ReleaseOldest(/*checked=*/true);
  // The one step that can throw comes before the block loses its contents.
  quarantine_.push_back(block);
  if (!Fill({address, block.place.size}, kFreedByte).ok()) {
    quarantine_.pop_back();
    return false;
  }
  SpinLockHolder hold(state_.lock);
  ChunkRef& link = state_.heap.FindLive(address);
  if (link != block.place.first) {  // Another thread has freed it too.
    quarantine_.pop_back();
    return NotLive(address);
  }
  quarantined_bytes_ += block.place.size;
  if ((state_.heap.chunks()[link].tag & kMultiStreamTag) != 0) state_.sources.DropUses(address);
  state_.BookFree(link, stream);
  state_.heap.FreeAndClaim(link);
  return true;
}

void Debugger::ReleaseOldest(bool checked) {
  const Block block = quarantine_.front();
  if (checked) CheckFill(block).IgnoreError();  // Memory that cannot be read must still go back.
  quarantine_.pop_front();
  quarantined_bytes_ -= block.place.size;
  SpinLockHolder hold(state_.lock);
  state_.heap.Abandon(block.place);
}

void Debugger::ReleaseAll() {
  const bool can_touch = !streams_.IsAnyCaptureOpen();
  while (!quarantine_.empty()) ReleaseOldest(can_touch);
}

void Debugger::Flush() {
  SpinLockHolder debug_hold(lock_);
  ReleaseAll();
}

Debugger::YieldLock::YieldLock(Debugger& debugger) : debugger_(debugger) {
  SpinLockHolder debug_hold(debugger_.lock_);
  debugger_.ReleaseAll();
  ++debugger_.pauses_;
}

absl::Status Debugger::CheckAll() {
  SpinLockHolder debug_hold(lock_);
  if (streams_.IsAnyCaptureOpen()) return absl::OkStatus();
  std::vector<Block> guarded;
  {
    SpinLockHolder hold(state_.lock);
    const Chunks chunks = state_.heap.chunks();
    for (const ChunkRef sentinel : state_.heap.regions()) {
      for (ChunkRef ref = chunks[sentinel].next; ref != sentinel; ref = chunks[ref].next) {
        if ((chunks[ref].tag & kGuardedTag) != 0) guarded.push_back(Describe(ref));
      }
    }
  }
  for (const Block& block : guarded) BFC_RETURN_IF_ERROR(CheckGuard(block));
  for (const Block& block : quarantine_) BFC_RETURN_IF_ERROR(CheckFill(block));
  return absl::OkStatus();
}

absl::Status Debugger::TakeDamage() {
  SpinLockHolder debug_hold(lock_);
  return std::exchange(damage_, absl::OkStatus());
}

}  // namespace bfc
