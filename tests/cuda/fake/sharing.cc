// The fake driver's calls by which another library finds the handle behind an address and exports it.
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "tests/cuda/fake/state.h"

namespace bfc::fake {
namespace {

// Libraries call this to learn whether memory is paged at all, so a failure breaks no rule.
CUresult MemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  const Mapping* mapping = MappingAt(reinterpret_cast<uintptr_t>(address));
  if (mapping == nullptr || mapping->origin != Origin::kMap) return CUDA_ERROR_INVALID_VALUE;
  *handle = Retain(mapping->physical);
  return CUDA_SUCCESS;
}

CUresult MemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  const std::shared_ptr<Physical>* physical = Now().physicals.Find(handle);
  if (physical == nullptr) return Violation("no such physical handle");
  *properties = (*physical)->properties;
  return CUDA_SUCCESS;
}

// The caller gets the writing end of a pipe, so the reading end shows when every copy has been closed.
CUresult MemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                    CUmemAllocationHandleType type, unsigned long long flags) {
  if (flags != 0) return Violation("flags must be 0");
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return Violation("the fake exports only file descriptors");
  const std::shared_ptr<Physical>* physical = Now().physicals.Find(handle);
  if (physical == nullptr) return Violation("no such physical handle");
  if (((*physical)->properties.requestedHandleTypes & type) == 0) return CUDA_ERROR_INVALID_VALUE;
  int ends[2] = {};
  if (pipe2(ends, O_CLOEXEC) != 0) return CUDA_ERROR_OPERATING_SYSTEM;
  (*physical)->exports.push_back(ends[0]);
  *static_cast<int*>(descriptor) = ends[1];
  return CUDA_SUCCESS;
}

}  // namespace

CUmemGenericAllocationHandle Retain(const std::shared_ptr<Physical>& physical) {
  if (physical->references++ == 0) physical->handle = Now().physicals.Add(physical);
  return physical->handle;
}

bool IsExported(const Physical& physical) {
  return std::ranges::any_of(physical.exports, [](int reading_end) {
    pollfd watch{.fd = reading_end};
    return poll(&watch, 1, 0) == 0;
  });
}

void RegisterSharing() {
  BFC_FAKE_FUNCTION(MemRetainAllocationHandle, 11000, kInContext)
  BFC_FAKE_FUNCTION(MemGetAllocationPropertiesFromHandle, 10020, kInContext)
  BFC_FAKE_FUNCTION(MemExportToShareableHandle, 10020, kInContext)
}

}  // namespace bfc::fake
