#include "allocator/diagnostics/failure_reporter.h"

#include <algorithm>
#include <climits>
#include <new>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/folders.h"
#include "allocator/base/host_memory.h"
#include "allocator/base/text.h"
#include "allocator/diagnostics/heap_snapshot.h"
#include "allocator/diagnostics/statistics.h"
#include "allocator/dump/diagnosis.h"
#include "allocator/dump/dump_writer.h"
#include "allocator/history/call_stacks.h"

namespace bfc {
namespace {

// The time for a dump's name. It is moved forward if two of the process's dumps would otherwise share one.
int64_t UniqueMicros(int64_t now) {
  static std::atomic<int64_t> last = 0;
  int64_t seen = last.load();
  while (!last.compare_exchange_weak(seen, std::max(now, seen + 1))) {
  }
  return std::max(now, seen + 1);
}

}  // namespace

bool FailureReporter::WantsDump() const {
  return dumps_ < pool_.config.max_dumps && !(pool_.config.dump_dir.empty() && pool_.config.dump_prefix.empty());
}

const MemoryMap& FailureReporter::MapOf(Snapshot& snapshot) const {
  if (!snapshot.map) {
    MemoryMap map = TakeMap(pool_);
    map.failure = snapshot.header.failure;
    snapshot.map = std::move(map);
  }
  return *snapshot.map;
}

FailureReporter::Snapshot FailureReporter::TakeSnapshot(FailedRequest request, Owner owner) {
  Snapshot snapshot;
  // Set first, so that a trace can place the failure even if the host has no memory for the rest.
  snapshot.header.action_count = pool_.state.accounting().action_count();
  snapshot.header.failure = std::move(request);
  snapshot.header.failure->step = owner.step;
  try {
    snapshot.header.failure->owner = OwnerNamer().Name(owner.label);
    snapshot.usage = TakeUsage(pool_, snapshot.header);
    snapshot.has_usage = true;
    SummarizeOwners(snapshot);
  } catch (const std::bad_alloc&) {
    snapshot.owners = nullptr;
  }
  return snapshot;
}

void FailureReporter::SummarizeOwners(Snapshot& snapshot) {
  // The last summary serves again if no block has come or gone, or if the heap is large and the summary is recent.
  // Up to this many blocks, a fresh one takes well under a millisecond.
  constexpr uint64_t kSmallHeap = 8192;
  constexpr std::chrono::seconds kSummaryLasts(1);

  const auto now = std::chrono::steady_clock::now();
  {
    MutexLock hold(mutex_);
    snapshot.owners = recent_owners_;
  }
  if (snapshot.owners != nullptr && !WantsDump()) {
    if (snapshot.owners->action_count == snapshot.header.action_count) return;
    if (snapshot.usage.chunks_in_use > kSmallHeap && now - snapshot.owners->taken < kSummaryLasts) return;
  }

  const MemoryMap& map = MapOf(snapshot);
  snapshot.header = MapHeader(map);
  snapshot.usage = SumUsage(map);
  snapshot.owners =
      std::make_shared<OwnerSummary>(OwnerSummary{SumOwners(map), FindSparsePageOwners(map), map.action_count, now});
  MutexLock hold(mutex_);
  recent_owners_ = snapshot.owners;
}

OutOfMemory FailureReporter::Report(Snapshot& snapshot) {
  // Neither of these can throw: the string and the function are small enough to need no memory of their own.
  OutOfMemory report{.requested_bytes = snapshot.header.failure->requested_bytes, .message = "out of memory"};
  report.dump_to = [this, &snapshot](const std::string& path) { return Write(snapshot, path, FileAccess::kUsual); };
  try {
    if (snapshot.has_usage) {
      const OwnerSummary nobody;
      const OwnerSummary& summary = snapshot.owners != nullptr ? *snapshot.owners : nobody;
      report.message = FailureMessage(snapshot.header, snapshot.usage, summary.owners, summary.sparse_owners);
      report.verdict = Judge(snapshot.header, snapshot.usage);
      if (snapshot.owners == nullptr) report.message += "\nThe host has no memory to list the owners.";
      if (const std::string line = Dump(snapshot, report.dump_path); !line.empty()) report.message += "\n" + line;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): what has been said so far stands.
  }
  Log(report.verdict != Verdict::kUnknown ? std::string_view(report.message)
                                          : ToStd(UnexplainedOutOfMemory().message()));
  return report;
}

absl::Status FailureReporter::Write(Snapshot& snapshot, const std::string& path, FileAccess access) const {
  return OrNoHostMemory([&] { return WriteMemoryDump(MapOf(snapshot), path, access); });
}

std::string FailureReporter::Dump(Snapshot& snapshot, std::string& path) {
  if (pool_.config.dump_dir.empty() && pool_.config.dump_prefix.empty()) return "";
  // A dump that cannot be written counts too, or a full disk would make every failure slow.
  if (dumps_++ >= pool_.config.max_dumps) {
    MutexLock hold(mutex_);
    return absl::StrCat("Not dumped, as max_dumps is ", pool_.config.max_dumps, ".",
                        last_dump_.empty() ? "" : " An earlier failure's dump: ", Printable(last_dump_));
  }

  const auto& process = snapshot.header.process;
  const std::string name = FileNamePart(pool_.config.name);
  const int64_t micros = UniqueMicros(process->unix_micros);
  std::vector<std::string> paths;
  if (!pool_.config.dump_dir.empty()) {
    paths.push_back(absl::StrCat(pool_.config.dump_dir, pool_.config.dump_dir.back() == '/' ? "" : "/", name, ".",
                                 process->rank ? absl::StrCat("rank", *process->rank, ".") : "", process->pid, ".",
                                 micros, ".pb"));
  }
  if (!pool_.config.dump_prefix.empty())
    paths.push_back(absl::StrCat(pool_.config.dump_prefix, "_", name, ".", micros));

  std::vector<std::string> outcomes;
  for (const std::string& candidate : paths) {
    const int error = MakeParentFolders(candidate);
    const absl::Status written = error == 0 ? Write(snapshot, candidate, FileAccess::kPrivate)
                                            : absl::ErrnoToStatus(error, "cannot write " + Quoted(candidate, PATH_MAX));
    outcomes.push_back(written.ok() ? "Dump: " + Printable(candidate) : absl::StrCat("No dump: ", written.message()));
    if (!written.ok() || !path.empty()) continue;
    path = candidate;
    MutexLock hold(mutex_);
    last_dump_ = path;
  }
  return absl::StrJoin(outcomes, " ; ");
}

void FailureReporter::Log(std::string_view message) {
  const uint64_t number = ++logs_;
  if (number > pool_.config.max_logs) return;
  PrintError(message, number == pool_.config.max_logs ? "\nbfc: later failures will not be printed (max_logs)." : "");
}

}  // namespace bfc
