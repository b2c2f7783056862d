// Writes a MemoryDump in one of protobuf's three forms: binary, text or JSON.
#include "allocator/base/status_macros.h"
#include "bfc/proto/memory_dump.pb.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/json_util.h"
#include "tools/cli/convert/exporters.h"
#include "tools/cli/convert/output.h"

namespace bfc {
namespace {

absl::StatusOr<ExportResult> WriteWhole(const std::string& path, const std::string& bytes, ExportResult exported) {
  BFC_RETURN_IF_ERROR(Output::WriteTo(path, [&](Output& out) { out.Write(bytes); }));
  exported.paths = {path};
  return exported;
}

// Drops the fields that this version does not know, and notes it. As text they would have a number but no name, and
// could not be read back.
absl::StatusOr<proto::MemoryDump> ParseKnownFields(const std::string& message, ExportResult& exported) {
  proto::MemoryDump dump;
  if (!dump.ParseFromString(message)) return absl::InvalidArgumentError("the MemoryDump is corrupt");
  const size_t bytes = dump.ByteSizeLong();
  dump.DiscardUnknownFields();
  if (dump.ByteSizeLong() != bytes) exported.notes.emplace_back("Fields that this bfc does not know are left out.");
  return dump;
}

}  // namespace

absl::StatusOr<ExportResult> ExportDump(const ExportJob& job) { return WriteWhole(job.path, job.document.dump, {}); }

absl::StatusOr<ExportResult> ExportDumpText(const ExportJob& job) {
  ExportResult exported;
  BFC_ASSIGN_OR_RETURN(const proto::MemoryDump dump, ParseKnownFields(job.document.dump, exported));
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(dump, &text)) return absl::InternalError("cannot print the dump");
  return WriteWhole(job.path, text, exported);
}

absl::StatusOr<ExportResult> ExportDumpJson(const ExportJob& job) {
  ExportResult exported;
  BFC_ASSIGN_OR_RETURN(const proto::MemoryDump dump, ParseKnownFields(job.document.dump, exported));
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  std::string json;
  if (const auto status = google::protobuf::util::MessageToJsonString(dump, &json, options); !status.ok()) {
    return absl::InternalError("cannot print the dump: " + std::string(status.message()));
  }
  return WriteWhole(job.path, json, exported);
}

}  // namespace bfc
