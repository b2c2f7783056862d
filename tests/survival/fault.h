// A failure on cue, for a test double to obey. Not thread-safe.
#ifndef BFC_TESTS_SURVIVAL_FAULT_H_
#define BFC_TESTS_SURVIVAL_FAULT_H_

#include <cstdint>

namespace bfc {

// Says which calls fail: the one after `spared`, and with `for_good` every later one too.
struct Fault {
  int64_t spared = INT64_MAX;
  bool for_good = false;
  bool struck = false;

  // Counts a call, and returns true if it must fail.
  bool Strikes() {
    const bool fails = spared-- == 0 || (struck && for_good);
    struck |= fails;
    return fails;
  }
};

}  // namespace bfc

#endif  // BFC_TESTS_SURVIVAL_FAULT_H_
