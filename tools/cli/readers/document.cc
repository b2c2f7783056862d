#include "tools/cli/readers/document.h"

#include <utility>

#include "absl/base/macros.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/formats.h"
#include "tools/cli/readers/gzip.h"
#include "tools/cli/readers/read_bytes.h"
#include "tools/cli/readers/text_encoding.h"

namespace bfc {
namespace {

// Removes the layers that any format may come in.
absl::StatusOr<std::string> Unwrap(std::string bytes) {
  if (bytes.size() > kMaxFileBytes) return TooLarge("the input", kMaxFileBytes);
  if (IsGzip(bytes)) {
    BFC_ASSIGN_OR_RETURN(bytes, Gunzip(bytes));
  }
  return DecodeText(std::move(bytes));
}

}  // namespace

absl::StatusOr<Document> ParseDocument(std::string bytes) {
  BFC_ASSIGN_OR_RETURN(std::string content, Unwrap(std::move(bytes)));
  Input input(std::move(content));
  absl::StatusOr<Document> document = FindFormat(input).read(input);
  ABSL_ASSERT(!document.ok() || !document->records.empty());
  return document;
}

absl::StatusOr<Document> ReadDocument(const std::string& path) {
  absl::StatusOr<std::string> bytes = ReadBytes(path);
  absl::StatusOr<Document> document = bytes.ok() ? ParseDocument(*std::move(bytes)) : bytes.status();
  if (document.ok()) return document;
  const std::string name = path == "-" ? "standard input" : Printable(path);
  return absl::Status(document.status().code(), absl::StrCat(name, ": ", document.status().message()));
}

}  // namespace bfc
