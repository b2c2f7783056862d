// Finds the allocator's messages in a TensorFlow, XLA or JAX log, one by one and each on its own.
//
// A message is known by its words, wherever it stands in a line. What comes before it is read only to tell
// one writer from another. A number that a line break or the end of the text may have cut is dropped.
#ifndef BFC_TOOLS_CLI_READERS_LOG_SCANNER_H_
#define BFC_TOOLS_CLI_READERS_LOG_SCANNER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "allocator/base/align.h"
#include "allocator/dump/memory_map.h"

namespace bfc {

// A size as a log gives it: exact, or rounded, like 3.72GiB.
struct Amount {
  uint64_t value = 0;
  uint64_t slack = 0;  // How far the true size may be from `value`.

  uint64_t low() const { return Excess(value, slack); }
  uint64_t high() const { return value + slack; }
  bool Admits(uint64_t size) const { return low() <= size && size <= high(); }
};

struct LogMessage {
  // Up to kTrailer, in the order that a dump prints them.
  enum Kind {
    kHeader,       // name, size, text (the op)
    kDumpFor,      // name
    kBin,          // chunks, chunks_in_use, size, in_use, limit (the bin's smallest size)
    kBinFor,       // size
    kRegion,       // size
    kChunk,        // chunk, text (the owner)
    kSum,          // size
    kPool,         // size, limit
    kLimit,        // size, and so for the other statistics
    kInUse,        //
    kMaxInUse,     //
    kNumAllocs,    //
    kMaxAlloc,     //
    kLargestFree,  //
    kMap,          // text, which is empty for an empty pool
    kTrailer,      // size: the oldest versions state the request last
    kStats,        // Only its writer, which is that of the unprefixed lines after it
    kSoftFailure,  // name, size
    kRefusal,      // text
    kException,    // size or 0, and name if given: the error that the program saw
  };

  Kind kind = kHeader;
  size_t offset = 0;
  std::string_view prefix;  // The line before the message.
  std::string_view body;    // The message, as far as it was read.
  std::string_view rank;    // A launcher's mark for the process, if any.
  std::string_view thread;  // The logger's mark for the thread, if any.

  std::string_view name;
  std::string_view text;
  Amount size;
  Amount in_use;
  Amount limit;
  uint64_t chunks = 0;
  uint64_t chunks_in_use = 0;
  MapChunk chunk;
};

class LogScanner {
 public:
  // The text must outlive the messages.
  explicit LogScanner(std::string_view text) : text_(text) {}

  std::optional<LogMessage> Next();

 private:
  bool Parse(std::string_view opening, LogMessage& message);
  void FindWriter(LogMessage& message);

  std::string_view text_;
  size_t position_ = 0;
  size_t last_offset_ = 0;
  std::string_view last_rank_;
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_LOG_SCANNER_H_
