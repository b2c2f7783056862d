// How a fuzzer reports a finding. It writes to standard output, since the runs close standard error.
#ifndef BFC_TESTS_FUZZ_REQUIRE_H_
#define BFC_TESTS_FUZZ_REQUIRE_H_

#include <cstdio>
#include <cstdlib>
#include <string>

#define REQUIRE(condition) ((condition) ? (void)0 : ::bfc::Die(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(expression) \
  if (const absl::Status& required = (expression); !required.ok()) ::bfc::Die(__FILE__, __LINE__, required.ToString())

namespace bfc {

[[noreturn]] inline void Die(const char* file, int line, const std::string& cause) {
  std::printf("%s:%d: failed: %s\n", file, line, cause.c_str());
  std::fflush(stdout);
  std::abort();
}

}  // namespace bfc

#endif  // BFC_TESTS_FUZZ_REQUIRE_H_
