// One pool's callback uses another pool.
#include <array>
#include <memory>
#include <string>

#include "tests/support/test_util.h"

namespace bfc {
namespace {

TEST(NestedCallbacks, EachPoolRunsItsOwnButNeverInsideThemselves) {
  std::array<std::unique_ptr<BfcAllocator>, 2> pools;
  std::string calls;
  for (const int index : {0, 1}) {
    Hooks hooks;
    hooks.on_pressure = [&, index](size_t bytes) {
      calls += "(" + std::to_string(index);
      // The second request shows that the end of the inner callback has not ended this one too.
      for (const int next : {1 - index, index}) EXPECT_FALSE(pools[next]->Allocate(bytes).ok());
      calls += ")";
      return false;
    };
    hooks.on_out_of_memory = [&, index](const OutOfMemory&) { calls += "!" + std::to_string(index); };
    pools[index] = MakeQuiet("backing=simulated,limit=2MiB", hooks);
    Must(pools[index]->Allocate(2 * kMiB));
  }
  EXPECT_FALSE(pools[0]->Allocate(kMiB).ok());
  EXPECT_FALSE(pools[1]->Allocate(kMiB).ok());
  EXPECT_EQ(calls, "(0(1)!1)!0(1(0)!0)!1");
}

}  // namespace
}  // namespace bfc
