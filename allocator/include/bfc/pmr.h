// PmrResource: a std::pmr::memory_resource over memory that the CPU can use. Thread-safe.
//
// Every block takes at least 256 bytes, so put a std::pmr pool resource on top for small nodes.
#ifndef BFC_PMR_H_
#define BFC_PMR_H_

#include <cstddef>
#include <memory_resource>

#include "bfc/allocator_ref.h"

namespace bfc {

class PmrResource final : public std::pmr::memory_resource {
 public:
  PmrResource() : from_(AllocatorRef::Default(BFC_HOST)) {}
  explicit PmrResource(AllocatorRef from) : from_(from) {}

 private:
  void* do_allocate(size_t bytes, size_t alignment) override {
    if (bytes == 0) bytes = 1;  // The standard allows no null result.
    return internal::CheckBlock(bfc_allocate(from_.handle(), bytes, alignment), bytes);
  }

  void do_deallocate(void* block, size_t /*bytes*/, size_t /*alignment*/) override {
    internal::CheckFree(bfc_free(from_.handle(), block));
  }

  bool do_is_equal(const memory_resource& other) const noexcept override {
#ifdef __cpp_rtti
    if (const auto* same_kind = dynamic_cast<const PmrResource*>(&other)) return from_ == same_kind->from_;
#endif
    return this == &other;
  }

  AllocatorRef from_;
};

}  // namespace bfc

#endif  // BFC_PMR_H_
