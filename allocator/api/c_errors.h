// What every bfc_* function needs in order to turn a Status or an exception into this thread's
// last error. No exception gets past these but a thread's cancellation. Thread-safe.
#ifndef BFC_ALLOCATOR_API_C_ERRORS_H_
#define BFC_ALLOCATOR_API_C_ERRORS_H_

#include <cxxabi.h>

#include <exception>
#include <new>
#include <string_view>

#include "absl/base/attributes.h"
#include "absl/base/optimization.h"
#include "absl/status/status.h"
#include "allocator/base/status_macros.h"
#include "bfc/bfc.h"

namespace bfc {

class Pool;

// These set the last error, and return its code.
ABSL_ATTRIBUTE_COLD int Fail(int code, std::string_view message);
ABSL_ATTRIBUTE_COLD int Fail(const absl::Status& status);

// Runs `work`, which returns a Status, and turns its error or exception into a code.
template <typename Work>
int Guarded(Work work) {
  try {
    const absl::Status status = work();
    return ABSL_PREDICT_TRUE(status.ok()) ? 0 : Fail(status);
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being cancelled, and glibc aborts if that is not passed on.
  } catch (const std::bad_alloc&) {
    return Fail(BFC_ERROR_OTHER, "the host is out of memory");
  } catch (const std::exception& error) {
    return Fail(BFC_ERROR_OTHER, error.what());
  } catch (...) {
    return Fail(BFC_ERROR_OTHER, "a hook threw an exception");
  }
}

inline Pool* ToPool(bfc_allocator* allocator) { return reinterpret_cast<Pool*>(allocator); }
inline bfc_allocator* ToHandle(Pool* pool) { return reinterpret_cast<bfc_allocator*>(pool); }

template <typename Work>
int WithPool(bfc_allocator* allocator, Work work) {
  if (allocator == nullptr) return Fail(BFC_ERROR_INVALID, "the allocator is NULL");
  return Guarded([&] { return work(*ToPool(allocator)); });
}

// For work that returns a StatusOr. Gives a zero value on error.
template <typename Value, typename Work>
Value ValueFromPool(bfc_allocator* allocator, Work work) {
  Value value = {};
  WithPool(allocator, [&](Pool& pool) {
    BFC_ASSIGN_OR_RETURN(value, work(pool));
    return absl::OkStatus();
  });
  return value;
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_API_C_ERRORS_H_
