#include "tools/cli/readers/document.h"

#include <algorithm>
#include <utility>

#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "re2/re2.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/readers/csv_traces.h"
#include "tools/cli/readers/dump_text.h"
#include "tools/cli/readers/gzip.h"
#include "tools/cli/readers/limits.h"
#include "tools/cli/readers/memory_dump_reader.h"
#include "tools/cli/readers/oom_log.h"
#include "tools/cli/readers/perfetto_trace.h"
#include "tools/cli/readers/read_bytes.h"
#include "tools/cli/readers/scan.h"
#include "tools/cli/readers/text_encoding.h"
#include "tools/cli/readers/torch_snapshot.h"
#include "tools/cli/readers/xspace_profile.h"
#include "tools/cli/readers/xspace_reader.h"

namespace bfc {
namespace {

using std::string_view_literals::operator""sv;

// As much of a file as is looked at to say what else it is.
constexpr size_t kSampleBytes = 4096;

absl::StatusOr<Document> ReadSnapshot(const absl::StatusOr<ValueTree>& tree, size_t file_bytes) {
  if (!tree.ok()) return tree.status();
  return ReadTorchSnapshot(*tree, file_bytes);
}

absl::StatusOr<Document> ReadDump(absl::StatusOr<std::string> message) {
  if (!message.ok()) return message.status();
  BFC_ASSIGN_OR_RETURN(Document document, ReadMemoryDump(*message));
  document.dump = *std::move(message);
  return document;
}

// An object, or a list of them. A log's line may start with a bracket too.
bool LooksLikeJson(std::string_view sample) {
  static const RE2& opening = *new RE2(R"(^\s*(\{\s*["}]|\[\s*[{\[\]]))", RE2::Latin1);
  return RE2::PartialMatch({sample.data(), sample.size()}, opening);
}

// The containers that people bring by mistake, or by habit.
std::optional<std::string_view> ArchiveKind(std::string_view bytes) {
  constexpr size_t kTarMagicOffset = 257;
  if (bytes.starts_with("PK\3\4")) return "a zip archive, a workbook or a torch.save file";
  if (bytes.starts_with("\x28\xb5\x2f\xfd")) return "compressed with zstd";
  if (bytes.starts_with("\xfd\x37zXZ")) return "compressed with xz";
  if (bytes.starts_with("BZh")) return "compressed with bzip2";
  if (IsGzip(bytes)) return "compressed twice";
  if (bytes.size() > kTarMagicOffset && bytes.substr(kTarMagicOffset).starts_with("ustar")) return "a tar archive";
  return std::nullopt;
}

absl::Status UnknownKind(std::string_view sample) {
  const bool binary = sample.find_first_of("\0\1\2\3\4\5\6"sv) != std::string_view::npos;
  const std::string place = binary
                                ? "byte 0: the data is"
                                : "line 1: " + Quoted(sample.substr(0, sample.find_first_of("\r\n")), 40) + " starts";
  return BadInput(place,
                  " no format that bfc reads: a MemoryDump, a TensorFlow or JAX log with an out-of-memory message, a "
                  "PyTorch snapshot, an XSpace, RMM's CSV, or a trace with the header action,id,bytes");
}

// The message is a summary, and names the dump that has the rest.
std::optional<absl::Status> PointToDump(const std::string& text) {
  static const RE2& failure = *new RE2(R"( is out of memory \(\w+\): cannot allocate )", RE2::Latin1);
  static const RE2& dump = *new RE2(R"((?:\b|\\n)Dump: ([^\r\n]*[^\s]))", RE2::Latin1);
  re2::StringPiece rest(text);
  if (!RE2::FindAndConsume(&rest, failure)) return std::nullopt;
  const auto line = 1 + std::count(text.data(), rest.data(), '\n');
  std::string path;
  const std::string advice = RE2::PartialMatch(rest, dump, &path)
                                 ? "give bfc the dump that it names: " + Printable(path, kMaxNameBytes)
                                 : "it has no \"Dump:\" line, so set the option dump_dir and give bfc the file written";
  return BadInput("line ", line, ": this is bfc's failure message, which has no map; ", advice);
}

absl::StatusOr<Document> ParseText(std::string text) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) return BadInput("the file is empty");
  if (const std::optional<Format> csv = DetectCsv(text)) {
    return csv == Format::kTraceCsv ? ReadTraceCsv(text) : ReadRmmCsv(text);
  }
  const std::string sample = text.substr(0, kSampleBytes);
  absl::Status not_a_log = UnknownKind(sample);
  if (LooksLikeDumpText(sample)) {
    absl::StatusOr<std::string> message = DumpFromText(text);
    if (message.ok()) return ReadDump(std::move(message));
    not_a_log = message.status();  // A log may start with "device:" too.
  } else if (LooksLikeJson(sample)) {
    const absl::StatusOr<ValueTree> tree = ParseJson(text);
    if (tree.ok() && IsPerfettoTrace(*tree)) return ReadPerfettoTrace(*tree);
    absl::StatusOr<Document> snapshot = ReadSnapshot(tree, text.size());
    if (snapshot.ok() || Contains(text, "\"segments\"") || Contains(text, "\"traceEvents\"")) return snapshot;
    // Notebooks and structured logs are JSON with a log inside.
    not_a_log = snapshot.status();
  } else if (Contains(text, "CUDA out of memory. Tried to allocate")) {
    not_a_log = BadInput(
        "this is PyTorch's error message, which has no map; save a snapshot with "
        "torch.cuda.memory._record_memory_history() and _dump_snapshot()");
  }
  if (std::optional<absl::Status> pointer = PointToDump(text)) not_a_log = *std::move(pointer);
  absl::StatusOr<Document> log = ReadOomLog(std::move(text));
  if (absl::IsNotFound(log.status())) return not_a_log;
  return log;
}

}  // namespace

absl::StatusOr<Document> ParseDocument(std::string bytes) {
  if (IsGzip(bytes)) {
    BFC_ASSIGN_OR_RETURN(bytes, Gunzip(bytes));
  }
  if (LooksLikePickle(bytes)) return ReadSnapshot(ParsePickle(bytes), bytes.size());
  if (LooksLikeXSpace(bytes)) return ReadXSpaceProfile(bytes);
  if (LooksLikeMemoryDump(bytes)) return ReadDump(std::move(bytes));
  if (const std::optional<std::string_view> kind = ArchiveKind(bytes)) {
    return BadInput("byte 0: the file is ", ToAbsl(*kind), "; bfc reads a single file, plain or in gzip");
  }
  BFC_ASSIGN_OR_RETURN(std::string text, DecodeText(std::move(bytes)));
  return ParseText(std::move(text));
}

absl::StatusOr<Document> ReadDocument(const std::string& path) {
  absl::StatusOr<std::string> bytes = ReadBytes(path);
  absl::StatusOr<Document> document = bytes.ok() ? ParseDocument(*std::move(bytes)) : bytes.status();
  if (document.ok()) return document;
  const std::string name = path == "-" ? "standard input" : Printable(path);
  return absl::Status(document.status().code(), absl::StrCat(name, ": ", document.status().message()));
}

}  // namespace bfc
