// The value of a stat in an XSpace. It views its text.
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

// A reference to a string is that string. The first alternative is for a stat that is absent or has no value.
using XValue = std::variant<std::monostate, double, uint64_t, int64_t, std::string_view, XBytes>;

}  // namespace bfc

#endif  // BFC_ALLOCATOR_TRACE_XVALUE_H_
