#include "tools/cli/readers/formats.h"

#include "tools/cli/readers/csv_traces.h"
#include "tools/cli/readers/dump_text.h"
#include "tools/cli/readers/json.h"
#include "tools/cli/readers/memory_dump_reader.h"
#include "tools/cli/readers/oom_log.h"
#include "tools/cli/readers/perfetto_trace.h"
#include "tools/cli/readers/pickle.h"
#include "tools/cli/readers/torch_snapshot.h"
#include "tools/cli/readers/unsupported.h"
#include "tools/cli/readers/xspace_profile.h"

namespace bfc {
namespace {

// The first row that recognizes a file wins, so the groups go from the strongest evidence to the weakest.
constexpr FileFormat kFormats[] = {
    // Files that are known by their first bytes.
    {"pickle", LooksLikePickle, ReadPickleSnapshot},
    {"profile", LooksLikeXSpaceProfile, ReadXSpaceProfile},
    {"dump", LooksLikeMemoryDump, ReadMemoryDump},
    {"archive", LooksLikeArchive, RefuseArchive},
    {"empty", LooksEmpty, RefuseEmpty},

    // Text with a structure. It comes before the messages, because a label in it may quote one.
    {"trace", LooksLikeTraceCsv, ReadTraceCsv},
    {"rmm", LooksLikeRmmCsv, ReadRmmCsv},
    {"dump_text", ParsesAsDumpText, ReadDumpText},
    {"perfetto", LooksLikePerfettoTrace, ReadPerfettoTrace},
    {"json", LooksLikeJsonSnapshot, ReadJsonSnapshot},

    // Messages anywhere in any text, which may be a notebook or a structured log in JSON.
    {"log", LooksLikeOomLog, ReadOomLog},
    {"bfc_message", LooksLikeBfcMessage, RefuseBfcMessage},

    // What is left cannot be read. These rows choose the most helpful error.
    {"malformed_dump_text", StartsLikeDumpText, ReadDumpText},
    {"other_json", StartsLikeJson, ReadJsonSnapshot},
    {"torch_message", LooksLikeTorchMessage, RefuseTorchMessage},
    {"unknown", [](Input& /*input*/) { return true; }, RefuseUnknown},
};

}  // namespace

absl::Span<const FileFormat> AllFormats() { return kFormats; }

const FileFormat& FindFormat(Input& input) {
  const FileFormat* format = kFormats;
  while (!format->recognize(input)) ++format;
  return *format;
}

}  // namespace bfc
