// Reads any file that the tools accept into the two models that every command works on.
#ifndef BFC_TOOLS_CLI_READERS_DOCUMENT_H_
#define BFC_TOOLS_CLI_READERS_DOCUMENT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/dump/memory_map.h"
#include "allocator/dump/usage.h"
#include "tools/cli/readers/event_trace.h"

namespace bfc {

enum class Format { kMemoryDump, kOomLog, kTorchSnapshot, kXSpace, kRmmCsv, kTraceCsv, kPerfetto };

// Who wrote the file, which decides what advice applies.
enum class Framework { kUnknown, kBfc, kTensorFlow, kJax, kPyTorch, kRmm };

// One allocator at one moment: a dump, one of a log's failures, or one device of a snapshot or profile.
struct Record {
  // With `has_chunks` false, only the header's facts are known.
  MemoryMap map;
  bool has_chunks = false;
  // The source's own totals, where it states them and the chunks are missing or incomplete.
  std::optional<Usage> stated_usage;
  // False if `stated_usage` gives only what is in use, so that its free sizes mean "not known".
  bool states_free_bytes = false;
  // False if the largest free block in `stated_usage` is only the largest that was seen.
  bool states_largest_free = false;
  // The source is of a kind written on failure but lacks the request: the verdict is unknown, not "no failure".
  bool request_missing = false;
  // The limit had room for the request, and the pool's size, which tells fragmentation from a refusal, is missing.
  bool pool_size_missing = false;
  std::optional<EventTrace> trace;
  // Sentences for the user on what is missing, rounded or uncertain.
  std::vector<std::string> caveats;
  // Those of the caveats that tell of lost events or failures, joined.
  std::string loss_warning;
  // How the limit was inferred, if the file does not state it. Not among the caveats, as the user may replace it.
  std::string limit_inference;
};

struct Document {
  Format format = Format::kMemoryDump;
  Framework framework = Framework::kUnknown;
  std::vector<Record> records;  // Never empty.
  std::string dump;             // Of a MemoryDump in any form, the binary message.
};

// Detects the format by content. Takes gzip, and "-" for standard input. An error names the file,
// the place in it and the cause. Text in the result is valid UTF-8, and not yet escaped.
absl::StatusOr<Document> ReadDocument(const std::string& path);

// The same for a file's contents. An error does not name the file.
absl::StatusOr<Document> ParseDocument(std::string bytes);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_DOCUMENT_H_
