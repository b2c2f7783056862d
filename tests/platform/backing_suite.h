// The tests that every backing must pass. Link //tests/platform:backing_suite, and name your cases with
// INSTANTIATE_TEST_SUITE_P(Prefix, BackingSuite, testing::ValuesIn(cases), NameOfCase).
#ifndef BFC_TESTS_PLATFORM_BACKING_SUITE_H_
#define BFC_TESTS_PLATFORM_BACKING_SUITE_H_

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "bfc/allocator.h"
#include "gtest/gtest.h"

namespace bfc {

struct BackingCase {
  std::string name;
  // With `growth`, and without `limit`. The backing must have 256 MiB to give.
  std::string options;
  // The test may read and write the memory.
  bool touchable = false;
  // Optional. Runs first, and may call GTEST_SKIP.
  std::function<void()> set_up;
  // Optional.
  std::function<std::shared_ptr<Backing>()> own_backing;
};

inline void PrintTo(const BackingCase& value, std::ostream* out) { *out << value.options; }
inline std::string NameOfCase(const testing::TestParamInfo<BackingCase>& info) { return info.param.name; }

class BackingSuite : public testing::TestWithParam<BackingCase> {
 protected:
  void SetUp() override;
  std::unique_ptr<BfcAllocator> Make(const std::string& options, Hooks hooks = {});
};

}  // namespace bfc

#endif  // BFC_TESTS_PLATFORM_BACKING_SUITE_H_
