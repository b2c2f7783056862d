// Turns a failed request into a message, a log entry and a dump, at a cost that stays small when
// failures come in floods. It says less, and never throws, when the host has no memory either.
// Thread-safe. Callers hold no lock.
#ifndef BFC_ALLOCATOR_FAILURE_REPORTER_H_
#define BFC_ALLOCATOR_FAILURE_REPORTER_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "allocator/base/atomic_file.h"
#include "allocator/base/spin_lock.h"
#include "allocator/config.h"
#include "allocator/dump/memory_map.h"
#include "allocator/dump/usage.h"
#include "allocator/pool_state.h"
#include "bfc/hooks.h"

namespace bfc {

class FailureReporter {
 public:
  // Whose the memory is. Working that out means a look at every chunk.
  struct Blame {
    std::vector<OwnerUsage> owners;
    std::vector<PagePin> pins;
    uint64_t action_count = 0;
    std::chrono::steady_clock::time_point taken;
  };

  // The pool just after a failure.
  struct Findings {
    MapHeader header;
    Usage usage;
    bool has_usage = false;
    std::shared_ptr<const Blame> blame;  // May be null.
    std::optional<MemoryMap> map;        // Empty if `blame` is an earlier failure's.
  };

  FailureReporter(const PoolState& state, const Config& config) : state_(state), config_(config) {}

  Findings Examine(FailedRequest request, Owner owner);
  // Dumps and logs, as far as the options allow. The result's dump_to refers to `findings`. Its verdict is
  // kUnknown if there was no memory for a message.
  OutOfMemory Report(Findings& findings);

  SpinLock& lock() { return lock_; }

 private:
  bool WantsDump() const;
  void FindBlame(Findings& findings);
  const MemoryMap& MapOf(Findings& findings) const;
  absl::Status Write(Findings& findings, const std::string& path, FileAccess access) const;
  // Returns the message's last line, and sets `path` if a dump was written.
  std::string Dump(Findings& findings, std::string& path);
  void Log(std::string_view message);

  const PoolState& state_;
  const Config& config_;
  std::atomic<uint64_t> dumps_ = 0;
  std::atomic<uint64_t> logs_ = 0;
  SpinLock lock_;  // Guards the rest.
  std::shared_ptr<const Blame> recent_blame_;
  std::string last_dump_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_FAILURE_REPORTER_H_
