// XValue: the value of a stat in an XSpace.
//
// Strings and bytes are views, so their owner must outlive the value. Plain data, with no threading rule.
#ifndef BFC_ALLOCATOR_TRACE_XVALUE_H_
#define BFC_ALLOCATOR_TRACE_XVALUE_H_

#include <cstdint>
#include <string_view>
#include <variant>

namespace bfc {

struct XBytes {
  std::string_view bytes;
  friend bool operator==(const XBytes&, const XBytes&) = default;
};

// std::monostate is a stat that is absent or has no value. A string that the file stores by reference appears here as
// the string itself.
using XValue = std::variant<std::monostate, double, uint64_t, int64_t, std::string_view, XBytes>;

}  // namespace bfc

#endif  // BFC_ALLOCATOR_TRACE_XVALUE_H_
