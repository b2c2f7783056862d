// A history as Chrome's trace JSON: counters, a slice for each block's life and each step, and marks at failures.
#include <algorithm>
#include <functional>

#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/console/console.h"
#include "tools/cli/convert/exporters.h"
#include "tools/cli/convert/output.h"
#include "tools/cli/convert/timeline.h"
#include "tools/cli/readers/builders.h"
#include "tools/cli/readers/perfetto_trace.h"
#include "tools/cli/readers/segment_set.h"

namespace bfc {
namespace {

// About 250 MB, which a browser still opens.
constexpr uint64_t kDefaultMaxEvents = 1'000'000;

// The text is valid UTF-8 already.
std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ') {
      absl::StrAppend(&json, "\\u", absl::Hex(c, absl::kZeroPad4));
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return json + '"';
}

std::string Micros(int64_t ns) { return absl::StrCat(ns / 1000, ".", absl::Dec(ns % 1000, absl::kZeroPad3)); }

// By block, whether it is among the `count` largest.
std::vector<bool> LargestBlocks(const EventTrace& trace, uint64_t count) {
  std::vector<bool> kept(trace.blocks, count >= trace.blocks);
  if (count >= trace.blocks) return kept;
  std::vector<std::pair<uint64_t, uint32_t>> sizes;
  for (const TraceEvent& event : trace.events) {
    if (event.action == TraceAction::kAlloc) sizes.emplace_back(event.bytes, event.block);
  }
  std::nth_element(sizes.begin(), sizes.begin() + static_cast<ptrdiff_t>(count), sizes.end(), std::greater());
  for (uint64_t i = 0; i < count; ++i) kept[sizes[i].second] = true;
  return kept;
}

class PerfettoWriter {
 public:
  // Of each `run` events the counter keeps the lowest and the highest, and only `kept` blocks get a slice.
  PerfettoWriter(const Record& record, uint64_t run, const std::vector<bool>& kept, Output& out)
      : record_(record), trace_(*record.trace), clock_(trace_), run_(run), kept_(kept), out_(out) {
    for (const std::string& owner : trace_.owners)
      names_.push_back(JsonString(owner.empty() ? kPerfettoNoOwner : owner));
  }

  void Write() {
    WriteHeader();
    const uint64_t end = trace_.events.size();
    WalkTrace(
        trace_, 0, end, [this](uint64_t index, const TraceEvent& event) { Add(index, event); },
        [this](const TraceFailure& failure) { Add(failure); });
    EndRun();
    if (end != 0) EndStep(end - 1);
    WritePool();
    out_.Write("\n]}\n");
  }

 private:
  struct Sample {
    uint64_t event = 0;
    uint64_t bytes = 0;
  };

  void WriteHeader() {
    const MemoryMap& map = record_.map;
    out_.Print("{", JsonString(kPerfettoHeaderKey), R"(:{"allocator":)", JsonString(map.allocator_name));
    if (map.limit_bytes) out_.Print(R"(,"limit_bytes":)", *map.limit_bytes);
    if (map.failure && map.failure->backing_refused) out_.Write(R"(,"backing_refused":true)");
    if (!record_.loss_warning.empty()) out_.Print(R"(,"gaps":)", JsonString(record_.loss_warning));
    out_.Print(R"(,"thinned":)", run_ > 1 ? "true" : "false", R"(},"displayTimeUnit":"ns","traceEvents":[)", "\n",
               R"({"ph":"M","pid":1,"name":"process_name","args":{"name":)", JsonString(ViewerName(record_)), "}},\n",
               R"({"ph":"M","pid":1,"tid":2,"name":"thread_name","args":{"name":"Steps"}})");
    if (map.limit_bytes) Count("Limit", 0, *map.limit_bytes);
  }

  void Open(const char* phase, int64_t ns) { out_.Print(",\n{\"ph\":\"", phase, R"(","pid":1,"ts":)", Micros(ns)); }

  void Count(const char* name, int64_t ns, uint64_t bytes) {
    Open("C", ns);
    out_.Print(R"(,"name":")", name, R"(","args":{"bytes":)", bytes, "}}");
  }

  // Viewers merge the arguments of a slice's two ends, so a free's have a prefix.
  template <typename Source>
  void CloseArguments(const char* prefix, const Source& source, int64_t ns) {
    if (source.on_stream) out_.Print("\"", prefix, "stream\":", trace_.streams[source.stream], ",");
    out_.Print("\"", prefix, "step\":", source.step);
    if (clock_.real()) out_.Print(",\"", prefix, "time_ns\":", static_cast<uint64_t>(clock_.start_ns()) + ns);
    out_.Write("}}");
  }

  void Add(uint64_t index, const TraceEvent& event) {
    const bool alloc = event.action == TraceAction::kAlloc;
    if (alloc && index >= trace_.initial_events && step_ != event.step) {
      EndStep(index);
      step_ = event.step;
      step_start_ = index;
      step_peak_ = in_use_;
    }
    in_use_ = alloc ? in_use_ + RoundRequest(event.bytes) : in_use_ - RoundRequest(event.bytes);
    step_peak_ = std::max(step_peak_, in_use_);
    if (run_length_ == 0 || in_use_ < lowest_.bytes) lowest_ = {index, in_use_};
    if (run_length_ == 0 || in_use_ > highest_.bytes) highest_ = {index, in_use_};
    latest_ = {index, in_use_};
    if (++run_length_ == run_) EndRun();

    if (!kept_[event.block]) return;
    Open(alloc ? "b" : "e", clock_.Of(index));
    out_.Print(R"(,"cat":"block","id":)", event.block, R"(,"name":)", names_[event.owner], R"(,"args":{)");
    if (alloc) {
      out_.Print(R"("bytes":)", event.bytes, index < trace_.initial_events ? R"(,"already_live":true,)" : ",");
      if (!trace_.addresses.empty()) out_.Print(R"("address":)", trace_.addresses[event.block], ",");
    }
    CloseArguments(alloc ? "" : "free_", event, clock_.Of(index));
  }

  void Add(const TraceFailure& failure) {
    EndRun();
    Open("i", clock_.Of(failure));
    out_.Print(R"(,"s":"p","name":"Out of memory","args":{"bytes":)", failure.bytes, R"(,"bytes_in_use":)", in_use_,
               R"(,"owner":)", names_[failure.owner], ",");
    CloseArguments("", failure, clock_.Of(failure));
  }

  // A counter holds its value until the next, so a run also ends on its last.
  void EndRun() {
    if (run_length_ == 0) return;
    run_length_ = 0;
    const auto [first, second] =
        std::minmax(lowest_, highest_, [](const Sample& a, const Sample& b) { return a.event < b.event; });
    Count("In use", clock_.Of(first.event), first.bytes);
    if (second.event != first.event) Count("In use", clock_.Of(second.event), second.bytes);
    if (latest_.event != second.event) Count("In use", clock_.Of(latest_.event), latest_.bytes);
  }

  void EndStep(uint64_t end) {
    if (!step_ || end - step_start_ + 1 < run_) return;
    Open("X", clock_.Of(step_start_));
    out_.Print(R"(,"tid":2,"dur":)", Micros(clock_.Of(end) - clock_.Of(step_start_)), R"(,"name":"Step )", *step_,
               R"(","args":{"peak_bytes_in_use":)", step_peak_, "}}");
  }

  void WritePool() {
    if (trace_.events.empty()) return;
    SegmentSet pool;
    for (const PoolChange& change : trace_.pool_changes) {
      pool.Apply(change);
      Count("Pool", clock_.Of(std::min<uint64_t>(change.before_event, trace_.events.size() - 1)), pool.bytes());
    }
  }

  const Record& record_;
  const EventTrace& trace_;
  const TraceClock clock_;
  const uint64_t run_;
  const std::vector<bool>& kept_;
  Output& out_;
  std::vector<std::string> names_;  // By owner, as JSON.
  uint64_t in_use_ = 0;
  uint64_t run_length_ = 0;
  Sample lowest_;
  Sample highest_;
  Sample latest_;
  std::optional<uint64_t> step_;
  uint64_t step_start_ = 0;
  uint64_t step_peak_ = 0;
};

}  // namespace

absl::StatusOr<Exported> ExportPerfetto(const ExportJob& job) {
  constexpr uint64_t kSamplesPerRun = 3;
  const EventTrace& trace = *job.record.trace;
  const uint64_t max_events = job.max_events.value_or(kDefaultMaxEvents);
  Exported exported = {.paths = {job.path}, .thinned = trace.events.size() > max_events};
  const uint64_t run = exported.thinned ? trace.events.size() * kSamplesPerRun / max_events + 1 : 1;
  const uint64_t blocks = std::min<uint64_t>(exported.thinned ? max_events / 2 : trace.blocks, trace.blocks);
  const std::vector<bool> kept = LargestBlocks(trace, blocks);
  BFC_RETURN_IF_ERROR(Output::Fill(job.path, [&](Output& out) { PerfettoWriter(job.record, run, kept, out).Write(); }));

  if (exported.thinned) {
    exported.notes.push_back(absl::StrCat(
        "Thinned to open in a browser: the counter keeps the lowest, highest and last value of every ", Grouped(run),
        " events, shorter steps have no slice, and only the largest ", Grouped(blocks), " of ", Grouped(trace.blocks),
        " blocks have one. Every failure is kept. --max-events ", trace.events.size(), " keeps everything."));
  }
  TraceClock(trace).NoteIfMadeUp(exported.notes);
  return exported;
}

}  // namespace bfc
