// What the allocator's tests share.
#ifndef BFC_TESTS_SUPPORT_TEST_UTIL_H_
#define BFC_TESTS_SUPPORT_TEST_UTIL_H_

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "allocator/base/align.h"
#include "bfc/allocator.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

#define ASSERT_OK(expression) ASSERT_EQ(expression, absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(expression, absl::OkStatus())

namespace bfc {

// On pages of 2 MiB or more, a paged pool keeps smaller blocks than this apart from the rest.
inline constexpr uint64_t kLeastLargeBlock = 256 * kKiB;

// An error ends the test, by an exception that googletest reports.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Neither logs nor dumps, unless `options` says so.
inline std::unique_ptr<BfcAllocator> MakeQuiet(const std::string& options, Hooks hooks = {}) {
  return Must(BfcAllocator::Create("dump_dir=,max_logs=0," + options, std::move(hooks)));
}

inline void TakeAndFree(BfcAllocator& allocator, uint64_t bytes) {
  ASSERT_OK(allocator.Deallocate(Must(allocator.Allocate(bytes))));
}

inline uint64_t AddressOf(const void* block) { return reinterpret_cast<uint64_t>(block); }
inline void* PointerTo(uint64_t address) { return reinterpret_cast<void*>(address); }

inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }
template <typename T>
std::string MessageOf(const absl::StatusOr<T>& result) {
  return MessageOf(result.status());
}

}  // namespace bfc

#endif  // BFC_TESTS_SUPPORT_TEST_UTIL_H_
