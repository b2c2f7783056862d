// Programs catch c10::OutOfMemoryError, and so does PyTorch when it tries cuDNN's workspaces from the
// largest down. One wheel serves every PyTorch and cannot link to any, so it builds that exception
// from two of the loaded library's symbols. The constructor's mangled name fixes its arguments, and
// the class adds no member to c10::Error, whose first base is std::exception.
#include "allocator/adapters/torch/errors.h"

#include <cxxabi.h>

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "allocator/adapters/torch/entry_points.h"
#include "bfc/bfc.h"

namespace bfc::torch {
namespace {

struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};
using Constructor = void(void* self, SourceLocation location, std::string message);

// Over twenty times the size of c10::Error, which no symbol tells.
constexpr size_t kErrorBytes = 4096;

std::atomic<std::type_info*> error_type = nullptr;
std::atomic<Constructor*> error_constructor = nullptr;

[[noreturn]] void ThrowOutOfMemory(std::string message) {
  std::type_info* const type = error_type.load();
  if (type == nullptr) throw std::runtime_error(message);
  void* const error = abi::__cxa_allocate_exception(kErrorBytes);
  try {
    error_constructor.load()(error, {"allocate", "bfc", 0}, std::move(message));
  } catch (...) {
    abi::__cxa_free_exception(error);
    throw;
  }
  abi::__cxa_throw(error, type, [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
}

}  // namespace

void ThrowLastError(const char* lead) {
  if (bfc_last_error_code() == BFC_ERROR_OUT_OF_MEMORY) ThrowOutOfMemory(std::string(lead) + bfc_last_error());
  throw std::runtime_error(std::string("bfc: ") + bfc_last_error());
}

extern "C" void bfc_torch_set_error_type(std::type_info* type, void* constructor) {
  error_constructor.store(reinterpret_cast<Constructor*>(constructor));
  error_type.store(type);
}

}  // namespace bfc::torch
