// absl::StrFormat for code that must survive a shortage of host memory.
//
// Abseil's own appends to its result in a destructor, where std::bad_alloc ends the process. This one measures the text
// first and allocates once, so the exception can be caught. Thread-safe.
#ifndef BFC_ALLOCATOR_BASE_FORMAT_H_
#define BFC_ALLOCATOR_BASE_FORMAT_H_

#include <string>

#include "absl/strings/str_format.h"

namespace bfc {

template <typename... Args>
std::string Formatted(const absl::FormatSpec<Args...>& format, const Args&... args) {
  char nothing;
  std::string text(absl::SNPrintF(&nothing, 0, format, args...), '\0');
  absl::SNPrintF(text.data(), text.size() + 1, format, args...);
  return text;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_FORMAT_H_
