// The fixture and the inputs that the tests of `bfc explain`, `diff` and `report` share: dumps that replays make, and
// small files in other programs' formats.
#ifndef BFC_TESTS_CLI_EXPLAIN_FIXTURE_H_
#define BFC_TESTS_CLI_EXPLAIN_FIXTURE_H_

#include <initializer_list>

#include "bfc/proto/memory_dump.pb.h"
#include "tests/cli/command_test.h"

namespace bfc {

// A dump as TensorFlow writes it, with no request or limit. Sizes are in MiB, and a negative size is a free chunk.
inline std::string TensorFlowDump(std::initializer_list<int> sizes) {
  proto::MemoryDump dump;
  dump.set_allocator_name("GPU_0_bfc");
  uint64_t address = MiB(1024);
  for (const int size : sizes) {
    proto::MemChunk& chunk = *dump.add_chunk();
    chunk.set_address(address);
    chunk.set_size(MiB(std::abs(size)));
    chunk.set_requested_size(chunk.size());
    chunk.set_in_use(size > 0);
    address += chunk.size();
    if (size > 0) dump.mutable_stats()->set_bytes_in_use(dump.stats().bytes_in_use() + chunk.size());
  }
  return dump.SerializeAsString();
}

// The first line of a logged failure. `prefix` is the source path, by which the reader tells TensorFlow from JAX.
inline std::string LogHeader(const std::string& prefix) {
  return "W " + prefix + "bfc_allocator.cc:1] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.0KiB " +
         "(rounded to 1024)requested by op MatMul\n";
}

// A whole logged failure, of a pool that is full.
inline std::string FullPoolLog(const std::string& prefix) {
  const std::string line = "I " + prefix + "bfc_allocator.cc:2] ";
  return absl::StrCat(LogHeader(prefix), line, "Next region of size 4096\n", line,
                      "InUse at 7f0000000000 of size 3584 next 1\n", line, "Free  at 7f0000000e00 of size 512 next 2\n",
                      line, "Total bytes in pool: 4096 memory_limit_: 4096 available bytes: 0\n", line,
                      "Stats: \nLimit: 4096\nInUse: 3584\nMaxInUse: 3584\nNumAllocs: 1\nMaxAllocSize: 3584\n");
}

// A PyTorch snapshot of one segment that ends in a failed request. Sizes are as in TensorFlowDump.
inline std::string TorchFailure(std::initializer_list<int> sizes, uint64_t request, uint64_t device_free) {
  Json blocks = Json::array();
  uint64_t total = 0;
  for (const int size : sizes) {
    const uint64_t bytes = MiB(std::abs(size));
    blocks.push_back({{"size", bytes},
                      {"requested_size", bytes},
                      {"state", size > 0 ? "active_allocated" : "inactive"},
                      {"frames", Json::array()}});
    total += bytes;
  }
  const Json segment = {
      {"device", 0}, {"address", MiB(1024)}, {"total_size", total}, {"stream", 0}, {"blocks", blocks}};
  const Json failure = {{"action", "oom"}, {"size", request}, {"device_free", device_free}, {"stream", 0}};
  return Json({{"segments", {segment}}, {"device_traces", {{failure}}}}).dump();
}

// Fills 64 MiB, frees half of every page, and then makes a request.
inline std::string CombTrace(uint64_t request) {
  Trace trace;
  for (int i = 0; i < 64; ++i) trace.Alloc(i, MiB(1));
  for (int i = 0; i < 64; i += 2) trace.Free(i);
  return trace.Alloc(64, request).csv();
}

class ExplainTest : public CommandTest {
 protected:
  // Replays `trace` with `options` and dumps the map to `name`. The trace is left in "made.csv".
  void Dump(const std::string& name, const std::string& trace, const std::string& options, int rank = 0) const {
    Write("made.csv", trace);
    std::filesystem::create_directories(Path(name).parent_path());
    const Finished run = Bfc("replay made.csv --dump " + name + " --options " + options, absl::StrCat("RANK=", rank));
    ASSERT_EQ(run.err, "");
  }

  std::string Advice(const std::string& arguments) const { return Explained(arguments).at("advice").dump(); }
};

}  // namespace bfc

#endif  // BFC_TESTS_CLI_EXPLAIN_FIXTURE_H_
