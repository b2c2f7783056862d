// Rounding to a power of two, and the units that sizes are written in.
#ifndef BFC_ALLOCATOR_BASE_ALIGN_H_
#define BFC_ALLOCATOR_BASE_ALIGN_H_

#include <cstdint>

namespace bfc {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;
inline constexpr uint64_t kTiB = uint64_t{1} << 40;

// `alignment` is a power of two. AlignUp wraps round to 0 if the result would not fit.
constexpr uint64_t AlignDown(uint64_t value, uint64_t alignment) { return value & ~(alignment - 1); }
constexpr uint64_t AlignUp(uint64_t value, uint64_t alignment) { return AlignDown(value + alignment - 1, alignment); }

// a - b, or 0 if that would be negative.
constexpr uint64_t SaturatingSub(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_ALIGN_H_
