#include "tools/cli/readers/oom_log.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "allocator/base/text.h"
#include "tools/cli/readers/limits.h"
#include "tools/cli/readers/log_dump.h"
#include "tools/cli/readers/log_prefix.h"
#include "tools/cli/readers/paste.h"
#include "tools/cli/readers/scan.h"

namespace bfc {
namespace {

// Whether the lines with these prefixes were written too far apart, or in the wrong order, to be of one failure.
bool TimesDisagree(std::string_view earlier, std::string_view later) {
  // An allocator waits 10 s for memory before it fails, and writes most dumps in milliseconds.
  constexpr int64_t kLongestGap = 9'000'000, kClockStep = 1'000'000;
  const std::optional<int64_t> from = LoggedMicros(earlier), to = LoggedMicros(later);
  return from && to && (*to - *from > kLongestGap || *from - *to > kClockStep);
}

// Whether a cut lies before `message`, and what is known on its two sides cannot be of one failure.
bool FromAnotherFailure(const LogDump& dump, const LogMessage& message) {
  if (dump.Expects(message)) return false;
  return TimesDisagree(dump.last_prefix, message.prefix) ||
         (message.kind == LogMessage::kSum && !dump.BinsAdmit(message.size));
}

// Whether `message` is a second copy of one that `dump` has.
bool Repeats(const LogDump& dump, const LogMessage& message) {
  // The statistics are one message, which may be repeated whole.
  const auto is_statistic = [](LogMessage::Kind kind) { return kind >= LogMessage::kLimit && kind < LogMessage::kMap; };
  if (dump.doubled && is_statistic(message.kind) && is_statistic(dump.last) && message.kind <= dump.last) return true;
  // Two writers that are mixed together may say the same.
  if (message.body != dump.last_body || (dump.interrupts && !dump.doubled && dump.messages > 1)) return false;
  const std::optional<int64_t> first = LoggedMicros(dump.last_prefix), second = LoggedMicros(message.prefix);
  return !first || !second || first == second;
}

// Whether `message` can come later in `dump`, given that any lines may have been cut between them.
bool InOrder(const LogDump& dump, const LogMessage& message) {
  switch (message.kind) {
    case LogMessage::kHeader:
      return false;
    case LogMessage::kDumpFor:
      return dump.last == LogMessage::kHeader && dump.allocator.starts_with(message.name);
    case LogMessage::kBin:
      return dump.last <= LogMessage::kBin && dump.bins.lines < kDumpBins;
    case LogMessage::kBinFor:
      return dump.last < LogMessage::kBinFor &&
             (!dump.request ||
              (message.size.low() <= RoundRequest(dump.request->high()) && message.size.high() >= dump.request->low()));
    case LogMessage::kRegion:
    case LogMessage::kChunk:
      return dump.last <= LogMessage::kChunk;
    default:
      return dump.last < message.kind;
  }
}

bool Continues(const LogDump& dump, const LogMessage& message) {
  return InOrder(dump, message) && !FromAnotherFailure(dump, message);
}

// The error that the program saw gives what a dump's lost header would have.
void CompleteFromError(const LogMessage& error, LogDump& dump) {
  if (!error.name.empty() && !dump.allocator.empty() && error.name != dump.allocator) return;
  if (dump.request && !dump.request->Admits(error.size.value) &&
      !dump.request->Admits(RoundRequest(error.size.value))) {
    return;
  }
  if (TimesDisagree(dump.last_prefix, error.prefix)) return;
  if (dump.allocator.empty()) dump.allocator = error.name;
  if (dump.request || error.size.value == 0) return;
  dump.request = error.size;
  dump.request_from_error = true;
}

// Sorts messages into dumps, keeping apart those of processes and threads that wrote at once.
class DumpSorter {
 public:
  explicit DumpSorter(bool use_marks) : use_marks_(use_marks) {}

  void Add(LogMessage& message);

  // False if nearly every line has a mark of its own, as with line numbers.
  bool marks_name_writers() const { return messages_ < 16 || writers_.size() * 2 <= messages_; }
  std::deque<LogDump>& dumps() { return dumps_; }
  // What the log shows of failures that have no dump, if anything.
  std::optional<Record> Undumped() const;

 private:
  struct Writer {
    LogDump* dump = nullptr;
    std::string_view refusal;
    std::string_view stats_prefix;
  };

  Writer& WriterOf(std::string_view rank, std::string_view thread) { return writers_[{ToAbsl(rank), ToAbsl(thread)}]; }
  void AddToDump(const LogMessage& message);

  bool use_marks_;
  std::deque<LogDump> dumps_;
  // Under no thread is a process's latest dump, which its unprefixed lines belong to.
  absl::flat_hash_map<std::pair<absl::string_view, absl::string_view>, Writer> writers_;
  LogDump* latest_ = nullptr;
  std::string_view latest_thread_;
  uint64_t messages_ = 0;
  uint64_t soft_failures_ = 0;
  std::optional<int64_t> last_soft_time_;
  std::string_view last_soft_body_;
  std::optional<LogMessage> largest_soft_failure_, exception_, refusal_;
};

void DumpSorter::Add(LogMessage& message) {
  if (!use_marks_) message.rank = message.thread = {};
  ++messages_;
  if (message.kind == LogMessage::kSoftFailure) {
    const std::optional<int64_t> time = LoggedMicros(message.prefix);
    if (!time || time != last_soft_time_ || message.body != last_soft_body_) ++soft_failures_;
    last_soft_time_ = time;
    last_soft_body_ = message.body;
    if (!largest_soft_failure_ || message.size.value > largest_soft_failure_->size.value) {
      largest_soft_failure_ = message;
    }
    WriterOf(message.rank, {}).refusal = {};
  } else if (message.kind == LogMessage::kRefusal) {
    refusal_ = message;
    WriterOf(message.rank, {}).refusal = message.text;
  } else if (message.kind == LogMessage::kException) {
    if (!exception_ || exception_->size.value == 0) exception_ = message;
    if (LogDump* dump = WriterOf(message.rank, {}).dump) CompleteFromError(message, *dump);
  } else if (message.kind == LogMessage::kStats) {
    if (LogDump* dump = WriterOf(message.rank, message.thread).dump) WriterOf(message.rank, {}).dump = dump;
    WriterOf(message.rank, {}).stats_prefix = message.prefix;
  } else {
    // The statistics have their time on the line before them.
    if (message.kind == LogMessage::kLimit) message.prefix = std::exchange(WriterOf(message.rank, {}).stats_prefix, {});
    AddToDump(message);
  }
}

void DumpSorter::AddToDump(const LogMessage& message) {
  LogDump* dump = WriterOf(message.rank, message.thread).dump;
  if (dump != nullptr && Repeats(*dump, message)) {
    dump->doubled |= dump->messages == 1;
    ++dump->repeats;
    return;
  }
  // Some launchers mark only the first line of a message, and a progress bar can pass for a mark.
  const bool unmarked = message.rank.empty() && (message.thread.empty() || message.thread == latest_thread_);
  if (unmarked && message.kind != LogMessage::kHeader && latest_ != nullptr &&
      (dump == nullptr || !Continues(*dump, message))) {
    dump = latest_;
    if (Repeats(*dump, message)) return;
  }
  if (dump == nullptr || !Continues(*dump, message)) {
    // A row of asterisks alone is more likely a rule than a map.
    if (message.kind == LogMessage::kMap) return;
    const bool parted = dump != nullptr && InOrder(*dump, message);
    if (parted) dump->parted = true;
    const bool interrupts = dump != nullptr && !parted && dump->last < LogMessage::kLimit;
    dump = &dumps_.emplace_back();
    dump->offset = message.offset;
    dump->prefix = message.prefix;
    dump->rank = message.rank;
    dump->interrupts = interrupts;
    dump->refusal = std::exchange(WriterOf(message.rank, {}).refusal, {});
  }
  dump->Add(message);
  if (dump != latest_ || message.kind != LogMessage::kChunk) {
    WriterOf(message.rank, message.thread).dump = dump;
    WriterOf(message.rank, {}).dump = dump;
  }
  latest_ = dump;
  latest_thread_ = message.thread;
}

std::optional<Record> DumpSorter::Undumped() const {
  if (!exception_ && !largest_soft_failure_ && !refusal_) return std::nullopt;
  Record record;
  if (exception_) {
    LogDump dump;
    dump.allocator = exception_->name;
    if (exception_->size.value != 0) dump.request = exception_->size;
    record = HeaderRecord(dump);
    record.caveats.emplace_back(
        "The log has the error but not the allocator's dump. Run with TF_CPP_MIN_LOG_LEVEL=0 to print it.");
  } else if (largest_soft_failure_) {
    record.map.allocator_name = CleanName(largest_soft_failure_->name);
    record.caveats.push_back(absl::StrCat("The log has no dump, only ", Counted(soft_failures_, "request"),
                                          " of up to ", FormatBytes(largest_soft_failure_->size.value),
                                          " that the caller allowed to fail. That can slow a program."));
  } else {
    record.request_missing = true;
    record.caveats.emplace_back("The log has no dump. After a refusal the allocator asks for less, and may succeed.");
  }
  if (refusal_) record.caveats.push_back("The driver refused memory: " + CleanName(refusal_->text) + ".");
  return record;
}

DumpSorter SortMessages(std::string_view text, bool use_marks) {
  DumpSorter sorter(use_marks);
  LogScanner scanner(text);
  while (std::optional<LogMessage> message = scanner.Next()) {
    sorter.Add(*message);
    if (sorter.dumps().size() > kMaxRecords) break;
  }
  return sorter;
}

// Both use the same allocator, and build it under different paths.
Framework FindFramework(std::string_view text, std::string_view prefix) {
  if (Contains(prefix, "external/")) {
    return Contains(prefix, "external/local_") ? Framework::kTensorFlow : Framework::kJax;
  }
  if (Contains(prefix, "tensorflow/")) return Framework::kTensorFlow;
  const bool jax = Contains(text, "jaxlib") || Contains(text, "jax.") || Contains(text, "pjrt");
  return jax ? Framework::kJax : Framework::kTensorFlow;
}

struct ScannedLog {
  std::unique_ptr<std::string> cleaned;  // Owns `text`, unless that is the input itself.
  std::string_view text;
  DumpSorter sorter;
};

ScannedLog ScanLog(std::string_view text) {
  std::unique_ptr<std::string> cleaned = CleanPaste(text);
  if (cleaned != nullptr) text = *cleaned;
  DumpSorter sorter = SortMessages(text, true);
  if (!sorter.marks_name_writers()) sorter = SortMessages(text, false);
  return {std::move(cleaned), text, std::move(sorter)};
}

// With less than this, the lines may be another program's that happen to use the allocator's words.
bool IsCredible(const LogDump& dump) { return dump.request || dump.in_use || dump.pool || !dump.chunks.empty(); }

}  // namespace

bool LooksLikeOomLog(Input& input) {
  DumpSorter& sorter = input.Parsed<ScanLog>().sorter;
  const std::deque<LogDump>& dumps = sorter.dumps();
  // The scan stops at the limit, so a log that is over it may have a credible dump further on.
  return dumps.size() > kMaxRecords || std::any_of(dumps.begin(), dumps.end(), IsCredible) || sorter.Undumped();
}

absl::StatusOr<Document> ReadOomLog(Input& input) {
  auto& [cleaned, text, sorter] = input.Parsed<ScanLog>();
  if (sorter.dumps().size() > kMaxRecords) return BadInput("the log has over the limit of ", kMaxRecords, " dumps");

  Document document = {Format::kOomLog};
  std::string first_fault;
  bool any_sound = false;
  uint64_t line = 1;
  size_t counted = 0;
  for (LogDump& dump : sorter.dumps()) {
    if (!IsCredible(dump)) continue;
    // If nothing else came twice, the first line's copy was a failure of its own.
    if (dump.doubled && dump.repeats == 1 && dump.messages > 2 && dump.request && !dump.request_from_error) {
      document.records.push_back(HeaderRecord(dump));
      document.records.back().caveats.emplace_back("The body of the dump is missing.");
    }
    absl::StatusOr<Record> record = ToRecord(dump);
    any_sound |= record.ok();
    if (!record.ok()) {
      line += std::count(text.data() + counted, text.data() + dump.offset, '\n');
      counted = dump.offset;
      const std::string fault =
          absl::StrCat("the dump is inconsistent, or mixed with another: ", record.status().message());
      if (first_fault.empty()) first_fault = absl::StrCat("line ", line, ": ", fault);
      record = HeaderRecord(dump);
      record->caveats.push_back(absl::StrCat("From line ", line, ", ", fault, "."));
    }
    document.records.push_back(*std::move(record));
  }
  if (!any_sound && !first_fault.empty()) return BadInput(first_fault);
  if (document.records.empty()) {
    std::optional<Record> record = sorter.Undumped();
    if (!record) return BadInput("the text has no out-of-memory message");
    document.records.push_back(*std::move(record));
  }
  document.framework = FindFramework(text, sorter.dumps().empty() ? "" : sorter.dumps().front().prefix);
  return document;
}

}  // namespace bfc
