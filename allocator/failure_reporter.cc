#include "allocator/failure_reporter.h"

#include <algorithm>
#include <climits>
#include <new>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/folders.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/text.h"
#include "allocator/dump/diagnosis.h"
#include "allocator/dump/dump_writer.h"
#include "allocator/history/call_stacks.h"
#include "allocator/survey.h"

namespace bfc {
namespace {

// The time, moved on where two of the process's dumps would share a name.
int64_t UniqueMicros(int64_t now) {
  static std::atomic<int64_t> last = 0;
  int64_t seen = last.load();
  while (!last.compare_exchange_weak(seen, std::max(now, seen + 1))) {
  }
  return std::max(now, seen + 1);
}

}  // namespace

bool FailureReporter::WantsDump() const {
  return dumps_ < config_.max_dumps && !(config_.dump_dir.empty() && config_.dump_prefix.empty());
}

const MemoryMap& FailureReporter::MapOf(Findings& findings) const {
  if (!findings.map) {
    MemoryMap map = TakeMap(state_, config_);
    map.failure = findings.header.failure;
    findings.map = std::move(map);
  }
  return *findings.map;
}

FailureReporter::Findings FailureReporter::Examine(FailedRequest request, Owner owner) {
  Findings findings;
  findings.header.action_count = state_.ring.actions();
  findings.header.failure = std::move(request);
  findings.header.failure->step = owner.step;
  try {
    findings.header.failure->owner = OwnerNamer().Name(owner.label);
    findings.usage = TakeUsage(state_, config_, findings.header);
    findings.has_usage = true;
    FindBlame(findings);
  } catch (const std::bad_alloc&) {
    findings.blame = nullptr;
  }
  return findings;
}

void FailureReporter::FindBlame(Findings& findings) {
  // Up to this size, a fresh look takes well under a millisecond.
  constexpr uint64_t kSmallHeap = 8192;
  constexpr std::chrono::seconds kBlameLasts(1);

  const auto now = std::chrono::steady_clock::now();
  {
    SpinLockHolder hold(lock_);
    findings.blame = recent_blame_;
  }
  if (findings.blame != nullptr && !WantsDump()) {
    if (findings.blame->action_count == findings.header.action_count) return;
    if (findings.usage.chunks_in_use > kSmallHeap && now - findings.blame->taken < kBlameLasts) return;
  }

  const MemoryMap& map = MapOf(findings);
  findings.header = MapHeader(map);
  findings.usage = SumUsage(map);
  findings.blame = std::make_shared<Blame>(Blame{SumOwners(map), FindPagePins(map), map.action_count, now});
  SpinLockHolder hold(lock_);
  recent_blame_ = findings.blame;
}

OutOfMemory FailureReporter::Report(Findings& findings) {
  // The message is short enough for a string to hold in place, as is the function.
  OutOfMemory report{.requested_bytes = findings.header.failure->requested_bytes, .message = "out of memory"};
  report.dump_to = [this, &findings](const std::string& path) { return Write(findings, path, FileAccess::kUsual); };
  try {
    if (findings.has_usage) {
      const Blame nobody;
      const Blame& blame = findings.blame != nullptr ? *findings.blame : nobody;
      report.message = FailureMessage(findings.header, findings.usage, blame.owners, blame.pins);
      report.verdict = Judge(findings.header, findings.usage);
      if (findings.blame == nullptr) report.message += "\nThe host has no memory to list the owners.";
      if (const std::string line = Dump(findings, report.dump_path); !line.empty()) report.message += "\n" + line;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): what has been said so far stands.
  }
  Log(report.verdict != Verdict::kUnknown ? std::string_view(report.message)
                                          : ToStd(UnexplainedOutOfMemory().message()));
  return report;
}

absl::Status FailureReporter::Write(Findings& findings, const std::string& path, FileAccess access) const {
  return OrNoHostMemory([&] { return WriteMemoryDump(MapOf(findings), path, access); });
}

std::string FailureReporter::Dump(Findings& findings, std::string& path) {
  if (config_.dump_dir.empty() && config_.dump_prefix.empty()) return "";
  // An attempt that fails counts too, or a full disk would make every failure slow.
  if (dumps_++ >= config_.max_dumps) {
    SpinLockHolder hold(lock_);
    return absl::StrCat("Not dumped, as max_dumps is ", config_.max_dumps, ".",
                        last_dump_.empty() ? "" : " An earlier failure's dump: ", Printable(last_dump_));
  }

  const auto& process = findings.header.process;
  const std::string name = FileNamePart(config_.name);
  const int64_t micros = UniqueMicros(process->unix_micros);
  std::vector<std::string> paths;
  if (!config_.dump_dir.empty()) {
    paths.push_back(absl::StrCat(config_.dump_dir, config_.dump_dir.back() == '/' ? "" : "/", name, ".",
                                 process->rank ? absl::StrCat("rank", *process->rank, ".") : "", process->pid, ".",
                                 micros, ".pb"));
  }
  if (!config_.dump_prefix.empty()) paths.push_back(absl::StrCat(config_.dump_prefix, "_", name, ".", micros));

  std::vector<std::string> outcomes;
  for (const std::string& candidate : paths) {
    const int error = MakeParentFolders(candidate);
    const absl::Status written = error == 0 ? Write(findings, candidate, FileAccess::kPrivate)
                                            : absl::ErrnoToStatus(error, "cannot write " + Quoted(candidate, PATH_MAX));
    outcomes.push_back(written.ok() ? "Dump: " + Printable(candidate) : absl::StrCat("No dump: ", written.message()));
    if (!written.ok() || !path.empty()) continue;
    path = candidate;
    SpinLockHolder hold(lock_);
    last_dump_ = path;
  }
  return absl::StrJoin(outcomes, " ; ");
}

void FailureReporter::Log(std::string_view message) {
  const uint64_t number = ++logs_;
  if (number > config_.max_logs) return;
  PrintError(message, number == config_.max_logs ? "\nbfc: later failures will not be printed (max_logs)." : "");
}

}  // namespace bfc
