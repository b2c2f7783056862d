#include "tools/cli/readers/unsupported.h"

#include <algorithm>
#include <optional>

#include "allocator/base/text.h"
#include "re2/re2.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/gzip.h"
#include "tools/cli/readers/limits.h"
#include "tools/cli/readers/scan.h"

namespace bfc {
namespace {

using std::string_view_literals::operator""sv;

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

// Moves `text` past the first words of bfc's failure message, if it has them.
bool SkipToBfcMessage(re2::StringPiece& text) {
  static const RE2& failure = *new RE2(R"( is out of memory \(\w+\): cannot allocate )", RE2::Latin1);
  return RE2::FindAndConsume(&text, failure);
}

}  // namespace

bool LooksLikeArchive(Input& input) { return ArchiveKind(input.head()).has_value(); }

absl::StatusOr<Document> RefuseArchive(Input& input) {
  return BadInput("byte 0: the file is ", ToAbsl(ArchiveKind(input.head()).value_or("an archive")),
                  "; bfc reads a single file, plain or in gzip");
}

bool LooksEmpty(Input& input) { return input.content().find_first_not_of(" \t\r\n") == std::string::npos; }

absl::StatusOr<Document> RefuseEmpty(Input& /*input*/) { return BadInput("the file is empty"); }

bool LooksLikeBfcMessage(Input& input) {
  re2::StringPiece text(input.content());
  return SkipToBfcMessage(text);
}

absl::StatusOr<Document> RefuseBfcMessage(Input& input) {
  static const RE2& dump = *new RE2(R"((?:\b|\\n)Dump: ([^\r\n]*[^\s]))", RE2::Latin1);
  re2::StringPiece rest(input.content());
  SkipToBfcMessage(rest);
  const auto line = 1 + std::count(input.content().data(), rest.data(), '\n');
  std::string path;
  const std::string advice = RE2::PartialMatch(rest, dump, &path)
                                 ? "give bfc the dump that it names: " + Printable(path, kMaxNameBytes)
                                 : "it has no \"Dump:\" line, so set the option dump_dir and give bfc the file written";
  return BadInput("line ", line, ": this is bfc's failure message, which has no map; ", advice);
}

bool LooksLikeTorchMessage(Input& input) { return Contains(input.content(), "CUDA out of memory. Tried to allocate"); }

absl::StatusOr<Document> RefuseTorchMessage(Input& /*input*/) {
  return BadInput(
      "this is PyTorch's error message, which has no map; save a snapshot with "
      "torch.cuda.memory._record_memory_history() and _dump_snapshot()");
}

absl::StatusOr<Document> RefuseUnknown(Input& input) {
  const std::string_view head = input.head();
  const bool binary = head.find_first_of("\0\1\2\3\4\5\6"sv) != std::string_view::npos;
  const std::string place =
      binary ? "byte 0: the data is" : "line 1: " + Quoted(head.substr(0, head.find_first_of("\r\n")), 40) + " starts";
  return BadInput(place,
                  " no format that bfc reads: a MemoryDump, a TensorFlow or JAX log with an out-of-memory message, a "
                  "PyTorch snapshot, an XSpace, RMM's CSV, or a trace with the header action,id,bytes");
}

}  // namespace bfc
