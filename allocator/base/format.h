// absl::StrFormat for code that must outlive a shortage of host memory. Abseil's own grows its result
// in a destructor, where std::bad_alloc ends the process.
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
