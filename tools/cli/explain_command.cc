// `bfc explain`: gathers the records of files and folders, and decides which to show in full.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/explain/ranks.h"
#include "tools/cli/explain/render.h"
#include "tools/cli/files.h"
#include "tools/cli/json/json_writer.h"
#include "tools/cli/selection.h"

namespace bfc {
namespace {

// A program that retries can log the same failure hundreds of times.
constexpr uint64_t kRecordsListed = 16;

// What one argument names.
struct Source {
  std::string path;
  bool is_folder = false;
  std::vector<Explanation> dumps;
  std::optional<OddOne> odd;
  std::vector<std::string> skipped;  // The errors of a folder's files that could not be read.
};

absl::Status ExplainFile(const std::string& path, const ExplainArguments& arguments, std::vector<Explanation>& dumps) {
  BFC_ASSIGN_OR_RETURN(Input input, ReadInput(path, arguments.select));
  for (const size_t index : input.selected) {
    Record record = std::move(input.document.records[index]);
    absl::StatusOr<Explanation> explanation =
        Explain(record, input.document.format, input.document.framework, arguments.given);
    if (!explanation.ok()) return AboutFile(path, explanation.status());
    explanation->path = path;
    explanation->record = index;
    if (arguments.chunks) {
      explanation->chunks = FilterChunks(record.map, arguments.filter);
      if (const char* reason = WhyNoneCanMatch(record.map, arguments.filter)) explanation->caveats.emplace_back(reason);
    }
    dumps.push_back(*std::move(explanation));
  }
  return absl::OkStatus();
}

absl::StatusOr<Source> ExplainSource(const std::string& path, const ExplainArguments& arguments) {
  Source source = {.path = path, .is_folder = IsFolder(path)};
  if (!source.is_folder) {
    BFC_RETURN_IF_ERROR(ExplainFile(path, arguments, source.dumps));
    return source;
  }
  BFC_ASSIGN_OR_RETURN(const std::vector<std::string> files, ListFolder(path));
  {
    Progress progress("Reading the folder");
    for (size_t i = 0; i < files.size(); ++i) {
      progress.Set(i, files.size());
      // A job's folder holds other files too, and a rank that was killed may have left half a dump.
      const absl::Status status = ExplainFile(files[i], arguments, source.dumps);
      if (!status.ok()) source.skipped.emplace_back(status.message());
    }
  }
  if (source.dumps.empty()) {
    return AboutFile(path, absl::NotFoundError(source.skipped.empty() ? "the folder has no files"
                                                                      : "no file in the folder can be explained; " +
                                                                            source.skipped.front()));
  }
  std::stable_sort(source.dumps.begin(), source.dumps.end(), [](const Explanation& a, const Explanation& b) {
    return RankOf(a).value_or(INT64_MAX) < RankOf(b).value_or(INT64_MAX);
  });
  source.odd = FindOddOne(source.dumps);
  return source;
}

void WriteFolder(const Source& source, uint64_t top, Console& console) {
  const Explanation& shown = source.dumps[source.odd ? source.odd->index : MostTelling(source.dumps)];
  if (source.odd) {
    const std::string name = RankOf(shown) ? absl::StrCat("rank ", *RankOf(shown)) : Printable(shown.path);
    console.Line(console.Styled(Style::kBad, absl::StrCat("The odd one of ", source.dumps.size(), " is ", name, ".")));
    for (const std::string& reason : source.odd->reasons) console.Line(reason);
  } else {
    console.Line(console.Styled(Style::kHeading, Counted(source.dumps.size(), "dump") + ", and none stands out."));
  }
  WriteOverview(source.dumps, source.odd ? std::optional(source.odd->index) : std::nullopt, console);
  console.Line("\n" + Printable(shown.path) + ":");
  WriteExplanation(shown, top, console);
}

void WriteSource(const Source& source, const ExplainArguments& arguments, Console& console) {
  if (source.dumps.size() == 1) {
    WriteExplanation(source.dumps.front(), arguments.top, console);
  } else if (arguments.chunks) {
    for (const Explanation& one : source.dumps) {
      console.Line(absl::StrCat(&one == source.dumps.data() ? "" : "\n", Printable(one.path), ", #", one.record, ":"));
      WriteExplanation(one, arguments.top, console);
    }
  } else if (source.is_folder) {
    WriteFolder(source, arguments.top, console);
  } else {
    const Explanation& shown = source.dumps[MostTelling(source.dumps)];
    WriteExplanation(shown, arguments.top, console);
    console.Line();
    console.Line(console.Styled(Style::kHeading, absl::StrCat("That is #", shown.record, " of the file's ",
                                                              source.dumps.size(), "; --select shows another")));
    const size_t listed = std::min<uint64_t>(source.dumps.size(), std::max(arguments.top, kRecordsListed));
    WriteOverview(std::span(source.dumps).first(listed), std::nullopt, console);
    if (const size_t rest = source.dumps.size() - listed; rest != 0) {
      console.Line(absl::StrCat("  and ", Grouped(rest), " more, which a larger --top lists"));
    }
  }
  for (const std::string& error : source.skipped) console.Note("skipped " + Printable(error));
}

void WriteJson(const std::vector<Source>& sources, Console& console) {
  std::vector<const Explanation*> dumps;
  std::vector<OddOne> odd_ones;
  std::vector<std::string> skipped;
  for (const Source& source : sources) {
    if (source.odd) odd_ones.push_back({dumps.size() + source.odd->index, source.odd->reasons});
    for (const Explanation& one : source.dumps) dumps.push_back(&one);
    skipped.insert(skipped.end(), source.skipped.begin(), source.skipped.end());
  }
  JsonWriter json(console);
  json.Object([&] {
    json.Key("dumps").List(dumps, [&](const Explanation* one) { WriteExplanation(*one, json); });
    json.Key("odd_ones").List(odd_ones, [&](const OddOne& odd) {
      json.Object([&] {
        json.Member("dump", odd.index);
        json.Member("rank", RankOf(*dumps[odd.index]));
        json.Key("reasons").List(odd.reasons);
      });
    });
    json.Key("skipped").List(skipped);
  });
}

}  // namespace

absl::StatusOr<Exit> RunExplain(const ExplainArguments& arguments, Console& console) {
  BFC_RETURN_IF_ERROR(CheckGivenFacts(arguments.given));
  std::vector<Source> sources;
  for (const std::string& path : arguments.paths) {
    BFC_ASSIGN_OR_RETURN(sources.emplace_back(), ExplainSource(path, arguments));
  }
  if (arguments.json) {
    WriteJson(sources, console);
    return Exit::kSuccess;
  }
  for (const Source& source : sources) {
    if (&source != sources.data()) console.Line();
    if (sources.size() > 1) console.Line(console.Styled(Style::kHeading, "== " + Printable(source.path)));
    WriteSource(source, arguments, console);
  }
  return Exit::kSuccess;
}

}  // namespace bfc
