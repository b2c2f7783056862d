// Device, pinned and managed memory from the CUDA driver, as a Backing. Only device memory can be paged, and none
// survives a fork. Several pools may share one backing, from any threads.
#ifndef BFC_ALLOCATOR_PLATFORM_CUDA_CUDA_BACKING_H_
#define BFC_ALLOCATOR_PLATFORM_CUDA_CUDA_BACKING_H_

#include <memory>

#include "absl/status/statusor.h"
#include "allocator/platform/memory_access.h"
#include "bfc/backing.h"
#include "bfc/options.h"

namespace bfc {

// `kind` is kCuda, kPinned or kManaged. With no driver or no such device, an error that says which.
absl::StatusOr<std::shared_ptr<Backing>> MakeCudaBacking(BackingKind kind, int device);

// For device and managed memory.
absl::StatusOr<std::shared_ptr<MemoryAccess>> MakeCudaAccess(int device);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_PLATFORM_CUDA_CUDA_BACKING_H_
