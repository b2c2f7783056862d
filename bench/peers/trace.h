// A workload as `flatten` wrote it, with the facts that the comparison needs.
#ifndef BFC_BENCH_PEERS_TRACE_H_
#define BFC_BENCH_PEERS_TRACE_H_

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "bench/peers/contestant.h"
#include "bench/workload.h"

namespace peers {

struct Trace {
  Trace(std::string name, bfc::Workload operations) : name(std::move(name)), workload(std::move(operations)) {
    for (const bfc::Operation& operation : workload) slots = std::max(slots, operation.slot + 1);
    std::vector<uint64_t> sizes(slots);
    uint64_t live = 0;
    for (const bfc::Operation& operation : workload) {
      live -= sizes[operation.slot];
      live += sizes[operation.slot] = RoundUp(operation.bytes, kAlignment);
      if (std::max(operation.bytes, live) > kLargestPeak) throw std::runtime_error(this->name + " needs over 1 TiB");
      peak_bytes = std::max(peak_bytes, live);
    }
    if (peak_bytes == 0) throw std::runtime_error(this->name + " allocates nothing");
  }

  std::string name;
  std::string folder;  // The name of the folder that held the original file.
  bfc::Workload workload;
  uint64_t slots = 0;
  uint64_t peak_bytes = 0;  // Of the live sizes, each rounded up to kAlignment.
};

// The path ends in FOLDER/NAME.
inline Trace LoadTrace(const std::filesystem::path& path) {
  bfc::Workload workload(std::filesystem::file_size(path) / sizeof(bfc::Operation));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(workload.data()), workload.size() * sizeof(bfc::Operation));
  Trace trace(path.filename(), std::move(workload));
  trace.folder = path.parent_path().filename();
  return trace;
}

}  // namespace peers

#endif  // BFC_BENCH_PEERS_TRACE_H_
