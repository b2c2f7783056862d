// The C ABI's structs, which start with struct_size so that they can gain members without breaking a program that
// was built against an older header. It has no state, and is thread-safe.
#ifndef BFC_ALLOCATOR_API_C_STRUCTS_H_
#define BFC_ALLOCATOR_API_C_STRUCTS_H_

#include <algorithm>
#include <cstring>

namespace bfc {

// A caller's struct as this version has it: zero in the members that an older one lacks, and without a newer one's.
template <typename Struct>
Struct ReadStruct(const Struct* given) {
  Struct known = {};
  std::memcpy(&known, given, std::min(sizeof(known), given->struct_size));
  return known;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_API_C_STRUCTS_H_
