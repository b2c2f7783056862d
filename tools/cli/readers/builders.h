// What every reader needs to fill the two models and keep their invariants.
#ifndef BFC_TOOLS_CLI_READERS_BUILDERS_H_
#define BFC_TOOLS_CLI_READERS_BUILDERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "allocator/dump/memory_map.h"
#include "tools/cli/readers/document.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/event_trace.h"

namespace bfc {

// A file's text as the name of an owner or an allocator: valid UTF-8, and of bounded length.
std::string CleanName(std::string_view text);

// Numbers distinct names from 0, which is the empty name.
class OwnerTable {
 public:
  uint32_t Intern(std::string_view text);
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_ = {""};
  absl::flat_hash_map<std::string, uint32_t> numbers_;
};

class TraceBuilder {
 public:
  // Empty for a call with no stream.
  using StreamHandle = std::optional<uint64_t>;

  // What a free needs to know of its allocation.
  struct Block {
    uint64_t bytes = 0;
    uint32_t number = 0;
    uint32_t owner = 0;
  };

  OwnerTable& owners() { return owners_; }
  void Reserve(size_t events) { trace_.events.reserve(events); }

  // Both fail if more than kMaxMemoryBytes would be live.
  absl::StatusOr<Block> Allocate(uint64_t bytes, uint32_t owner, StreamHandle stream, uint64_t step);
  // For a block that was live before the first event. It may be called at any point.
  absl::StatusOr<Block> AllocateInitial(uint64_t bytes, uint32_t owner, StreamHandle stream);
  // Takes each block once at most.
  void Free(const Block& block, StreamHandle stream, uint64_t step);
  void Fail(uint64_t bytes, uint32_t owner, StreamHandle stream, uint64_t step);

  // Says that the latest allocation stands for a block from before the recording. Only a leading run can.
  void MarkAlreadyLive();
  // For the events that follow. A time before an earlier one counts as that one.
  void SetTime(int64_t time_ns);
  void SetAddress(const Block& block, uint64_t address);
  void ChangePool(PoolChange change);

  EventTrace Finish() &&;

 private:
  // Marks the numbers of initial blocks until Finish knows how many there are.
  static constexpr uint32_t kInitial = uint32_t{1} << 31;

  uint32_t StreamIndex(StreamHandle stream);
  void Add(const TraceEvent& event);

  EventTrace trace_;
  std::vector<TraceEvent> initial_;
  std::vector<uint64_t> initial_addresses_;
  std::optional<int64_t> now_ns_;
  OwnerTable owners_;
  absl::flat_hash_map<uint64_t, uint32_t> streams_;
  uint64_t live_bytes_ = 0;
  uint64_t peak_bytes_ = 0;
};

// Gives the record its trace's last failure, and the totals of what was live then.
void DescribeLastFailure(Record& record);
// Adds a caveat if the trace has several failures.
void NoteEarlierFailures(Record& record);

// Adds a caveat that the history lacks events or failures, which `bfc convert` then passes on.
void NoteLoss(std::string warning, Record& record);

// Sorts the chunks by address. Fails if one is empty or overlaps another, or if they exceed kMaxMemoryBytes.
absl::Status SortAndCheckChunks(std::vector<MapChunk>& chunks);

// The regions of sorted chunks, for a source that names none. Regions that touch are told apart only where
// two free chunks meet, since those would otherwise have been merged.
std::vector<AddressRange> InferRegions(const std::vector<MapChunk>& chunks);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_BUILDERS_H_
