// Turns the C ABI's last error into the exception that PyTorch's own allocator would throw. Thread-safe.
#ifndef BFC_ALLOCATOR_ADAPTERS_TORCH_ERRORS_H_
#define BFC_ALLOCATOR_ADAPTERS_TORCH_ERRORS_H_

namespace bfc::torch {

// If the error is out-of-memory, its message starts with `prefix`.
[[noreturn]] void ThrowLastError(const char* prefix = "");

}  // namespace bfc::torch

#endif  // BFC_ALLOCATOR_ADAPTERS_TORCH_ERRORS_H_
