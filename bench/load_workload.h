// Reads any file that records a history of allocations, and turns it into a Workload.
#ifndef BFC_BENCH_LOAD_WORKLOAD_H_
#define BFC_BENCH_LOAD_WORKLOAD_H_

#include <string>

#include "absl/status/statusor.h"
#include "bench/workload.h"

namespace bfc {

absl::StatusOr<Workload> LoadWorkload(const std::string& path);

}  // namespace bfc

#endif  // BFC_BENCH_LOAD_WORKLOAD_H_
