// Makes the process's own memory run out, for one thread, at a chosen call.
//
// Linking this replaces malloc, or under a sanitizer operator new, and wraps mmap, mremap and mprotect.
#ifndef BFC_TESTS_SURVIVAL_FAILING_HOST_H_
#define BFC_TESTS_SURVIVAL_FAILING_HOST_H_

#include "tests/survival/fault.h"

namespace bfc {

// While it lives, this thread's requests for memory obey `fault`. Null lets them all succeed. Nests.
class FailingHost {
 public:
  explicit FailingHost(Fault* fault);
  ~FailingHost();

  FailingHost(const FailingHost&) = delete;
  FailingHost& operator=(const FailingHost&) = delete;

 private:
  Fault* const outer_;
};

}  // namespace bfc

#endif  // BFC_TESTS_SURVIVAL_FAILING_HOST_H_
