// libFuzzer's entry point for the options' grammar.
//
// Any text must give an error that is safe on a terminal and blames one item, or else options from
// which a simulated pool either works or is refused with a reason.
#include <algorithm>
#include <cstring>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "allocator/base/text.h"
#include "bfc/allocator.h"
#include "tests/fuzz/require.h"

namespace bfc {
namespace {

void CheckError(const absl::Status& status) {
  const std::string message(status.message());
  REQUIRE(absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status));
  REQUIRE(!message.empty() && Printable(message) == message);
}

void CheckSize(const std::string& text) {
  const absl::StatusOr<uint64_t> bytes = ParseBytes(text);
  if (!bytes.ok()) CheckError(bytes.status());
  if (text.empty() || text.size() > 19 || text.find_first_not_of("0123456789") != std::string::npos) return;
  REQUIRE(bytes.ok() && *bytes == std::stoull(text));
  if (text.size() < 10) REQUIRE(ParseBytes(text + " MiB").value_or(1) == *bytes << 20);
}

void CheckPool(Options options) {
  // Nothing that could touch a file, wait, or take much of the host's memory.
  options.backing = BackingKind::kSimulated;
  options.dump_dir = "";
  options.max_logs = 0;
  options.trace.reset();
  options.retry.reset();
  options.history = std::min<uint64_t>(options.history.value_or(0), 1000);
  options.use_environment = false;
  const auto allocator = BfcAllocator::Create(options);
  if (!allocator.ok()) return CheckError(allocator.status());
  const absl::StatusOr<void*> block = (*allocator)->Allocate(1000);
  REQUIRE(block.ok() || absl::IsResourceExhausted(block.status()));
  const Stats stats = (*allocator)->GetStats();
  REQUIRE(stats.pool_bytes <= stats.bytes_limit);
  REQUIRE(!options.limit || options.limit->percent || stats.bytes_limit == options.limit->bytes);
  REQUIRE(proto::MemoryDump().ParseFromString((*allocator)->RecordMemoryMap().SerializeAsString()));
  REQUIRE_OK((*allocator)->Deallocate(block.value_or(nullptr)));
  REQUIRE_OK((*allocator)->Validate());
}

void Check(const std::string& text) {
  absl::Status first_error;
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    first_error.Update(ParseOptions(ToStd(item)).status());
    CheckSize(std::string(item.substr(item.find('=') + 1)));
  }
  const absl::StatusOr<Options> options = ParseOptions(text);
  REQUIRE(options.status() == first_error);
  options.ok() ? CheckPool(*options) : CheckError(options.status());
}

// A key with a word from its own line of the help, or with a value at some type's edge.
std::string RandomItem(std::minstd_rand& random) {
  static const std::vector<std::string> lines = absl::StrSplit(DescribeOptions(), '\n', absl::SkipEmpty());
  static const std::vector<std::string> edges =
      absl::StrSplit("0 1 255 256 4097 1e3 .5k 64P 15360P 18446744073709551615 -1 100% 1e-9% nan% inf 1ns 9e9h", ' ');
  const std::vector<std::string> words =
      absl::StrSplit(lines[random() % lines.size()], absl::ByAnyChar(" ,"), absl::SkipEmpty());
  return words.front() + "=" + (random() % 2 == 0 ? words[random() % words.size()] : edges[random() % edges.size()]);
}

}  // namespace
}  // namespace bfc

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  bfc::Check(std::string(data, data + size));
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  const std::string item = "," + bfc::RandomItem(random);
  if (random() % 2 == 0 || size + item.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::copy(item.begin(), item.end(), data + size);
  return size + item.size();
}
