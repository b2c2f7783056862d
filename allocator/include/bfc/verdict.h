// The causes of running out of memory, as errors, dumps and `bfc explain` name them.
#ifndef BFC_VERDICT_H_
#define BFC_VERDICT_H_

#include <string_view>

namespace bfc {

// Why a request failed. The first four are tested in this order, and the first that applies is the verdict.
enum class Verdict {
  kTooLarge,       // The request alone is over the limit.
  kFull,           // The bytes in use plus the request are over the limit.
  kDeviceRefused,  // The limit allowed the pool to grow, and the backing said no.
  kFragmented,     // There is room, but not in one piece.
  kNoFailure,      // Only for a dump: it records no failure.
  kUnknown,        // Only for a dump: it lacks the facts to decide.
};

// "too_large", "full", "device_refused", "fragmented", "no_failure" or "unknown".
std::string_view VerdictName(Verdict verdict);

}  // namespace bfc

#endif  // BFC_VERDICT_H_
