// Explanation: all that can be said of one record, and nothing that its facts do not support.
//
// It holds no reference to the record, so a folder of large dumps is read one at a time. Sentences
// are ready for a terminal; names and caveats are as the file had them.
#ifndef BFC_TOOLS_CLI_EXPLAIN_EXPLANATION_H_
#define BFC_TOOLS_CLI_EXPLAIN_EXPLANATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/dump/memory_map.h"
#include "allocator/dump/usage.h"
#include "bfc/verdict.h"
#include "tools/cli/explain/chunk_list.h"
#include "tools/cli/explain/leaks.h"
#include "tools/cli/readers/document.h"

namespace bfc {

// What the user adds to a file. A fact that the file records itself is never replaced; one that is inferred may be.
struct GivenFacts {
  std::optional<uint64_t> request;
  std::optional<uint64_t> limit;
  std::string options;  // For the replay of a history.
};

// A limit under which the whole history passed in a replay, with its failed request.
struct Proof {
  std::string options;
  uint64_t limit_bytes = 0;
  uint64_t page_moves = 0;
};

struct Explanation {
  std::string path;
  size_t record = 0;
  Framework framework = Framework::kUnknown;
  MapHeader header;
  // The map is not the file's own, but comes from a replay of its history.
  bool replayed = false;
  // That replay ran to the end under a limit that the user gave.
  bool passed_given_limit = false;
  // The limit is only what the pool held plus what the device had free, so the device may be far larger.
  bool limit_inferred = false;

  Verdict verdict = Verdict::kUnknown;
  std::vector<std::string> causes;
  // For kUnknown: any of "request", "limit", "bytes_in_use" and "free_bytes".
  std::vector<std::string> missing;

  Usage usage;
  // Which parts of `usage` mean anything.
  bool knows_in_use = false;
  bool knows_requested = false;
  bool knows_free = false;
  bool knows_largest_free = false;
  bool knows_counts = false;
  // Whether `header.page_moves` does.
  bool knows_page_moves = false;

  std::vector<OwnerUsage> owners;
  std::vector<SizeUsage> sizes;
  std::vector<Leak> leaks;
  ChunkList obstacles;
  std::vector<size_t> obstacle_indexes;  // The same, in the record's map.
  std::optional<ChunkList> chunks;       // Explain leaves this to its caller.

  // The limit under which a paged pool would hold the request beside these blocks, left where they are.
  std::optional<uint64_t> paged_limit_bytes;
  std::optional<uint64_t> history_peak_bytes;
  std::vector<Proof> proofs;
  // Sought only if pages moved, in the map's own pool or under the last proof.
  std::optional<Proof> no_move_proof;
  std::vector<std::string> advice;
  std::vector<std::string> caveats;
};

// Fails, naming the flag, on a fact that no file could make use of.
absl::Status CheckGivenFacts(const GivenFacts& given);

// Completes `record` on the way: with the given facts, and with a replayed map if it has only a history.
absl::StatusOr<Explanation> Explain(Record& record, Format format, Framework framework, const GivenFacts& given);

// Sets the usage, what is known of it, the owners and the sizes.
void SumUp(const Record& record, Format format, Explanation& out);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_EXPLANATION_H_
