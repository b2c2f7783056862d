// What the adapters (buffer.h, pmr.h, thrust.h and cccl.h) allocate from, and what they throw.
//
// They are C++17 and header-only over bfc.h, so they need neither abseil nor protobuf. An allocator
// must outlive its adapters and their blocks. Any thread may use an AllocatorRef.
#ifndef BFC_ALLOCATOR_REF_H_
#define BFC_ALLOCATOR_REF_H_

#include <cstddef>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "bfc/bfc.h"

namespace bfc {

// Thrown when the pool is out of memory, or when the size or alignment is impossible. what() is the diagnosis.
// A driver's failure is a std::runtime_error, and bad options are a std::invalid_argument.
class BadAlloc : public std::bad_alloc {
 public:
  explicit BadAlloc(const char* message) : message_(message) {}

  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without throwing.
};

namespace internal {

[[noreturn]] inline void ThrowLastError() {
  if (bfc_last_error_code() == BFC_ERROR_OUT_OF_MEMORY) throw BadAlloc(bfc_last_error());
  if (bfc_last_error_code() == BFC_ERROR_INVALID) throw std::invalid_argument(bfc_last_error());
  throw std::runtime_error(bfc_last_error());
}

// Returns an allocation's result, or throws if it failed. Null is the right result for 0 bytes.
inline void* CheckBlock(void* block, size_t bytes) {
  if (block != nullptr || bytes == 0) return block;
  if (bfc_last_error_code() == BFC_ERROR_INVALID) throw BadAlloc(bfc_last_error());
  ThrowLastError();
}

// A free cannot throw, so misuse is printed. Other errors are dropped: either the process has forked or is
// exiting, or the error is the driver's, which will report it again on the next call.
inline void CheckFree(int code) noexcept {
  if (code == BFC_ERROR_INVALID) std::fprintf(stderr, "bfc: %s\n", bfc_last_error());
}

// The library always takes stream 0 for the legacy default stream. In code that is compiled with
// `--default-stream per-thread` it means the per-thread stream, so this names that stream explicitly.
inline void* AsCompiled(void* stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (stream == nullptr) return reinterpret_cast<void*>(0x2);  // cudaStreamPerThread
#endif
  return stream;
}

}  // namespace internal

// A bfc_allocator* or a BfcAllocator&, not owned and never null.
class AllocatorRef {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  AllocatorRef(bfc_allocator* allocator) : handle_(allocator) {
    if (allocator == nullptr) throw std::invalid_argument("the bfc allocator is NULL; bfc_last_error may say why");
  }
  template <typename Allocator, typename = decltype(std::declval<Allocator&>().handle()),
            typename = std::enable_if_t<!std::is_same_v<std::remove_cv_t<Allocator>, AllocatorRef>>>
  AllocatorRef(Allocator& allocator) : AllocatorRef(allocator.handle()) {}
  // NOLINTEND(google-explicit-constructor)

  // The default allocator of a CUDA ordinal, or of BFC_HOST.
  static AllocatorRef Default(int device) {
    bfc_allocator* const allocator = bfc_default_allocator(device);
    if (allocator == nullptr) internal::ThrowLastError();
    return allocator;
  }

  bfc_allocator* handle() const noexcept { return handle_; }

  friend bool operator==(AllocatorRef a, AllocatorRef b) noexcept { return a.handle_ == b.handle_; }
  friend bool operator!=(AllocatorRef a, AllocatorRef b) noexcept { return a.handle_ != b.handle_; }

 private:
  bfc_allocator* handle_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_REF_H_
