// Where and when this process runs, for naming its dumps and traces. Thread-safe, unless the environment is changing.
#ifndef BFC_ALLOCATOR_BASE_PROCESS_H_
#define BFC_ALLOCATOR_BASE_PROCESS_H_

#include <unistd.h>

#include <chrono>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "allocator/base/text.h"

namespace bfc {

inline std::string HostName() {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  return ValidUtf8(host);
}

// This does not use abseil's clock, because that has a lock which a fork could leave held.
inline int64_t UnixNanos() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// This process's rank in a distributed job. Empty outside one.
inline std::optional<int64_t> JobRank() {
  // From torchrun, Open MPI, MPICH, PMIx and Slurm. The innermost launcher comes first.
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    int64_t rank = 0;
    if (const char* value = std::getenv(name); value != nullptr && absl::SimpleAtoi(value, &rank)) return rank;
  }
  return std::nullopt;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_PROCESS_H_
