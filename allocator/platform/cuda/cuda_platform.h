// The platform for backing=cuda, pinned and managed: memory from the CUDA driver, and CUDA events as fences.
//
// The driver is not loaded until a part is opened. In a build without CUDA's headers, opening one is an error
// that says so. Thread-safe.
#ifndef BFC_ALLOCATOR_PLATFORM_CUDA_CUDA_PLATFORM_H_
#define BFC_ALLOCATOR_PLATFORM_CUDA_CUDA_PLATFORM_H_

#include <memory>

#include "allocator/platform/platform.h"
#include "bfc/options.h"

namespace bfc {

// `kind` is kCuda, kPinned or kManaged.
std::unique_ptr<Platform> MakeCudaPlatform(BackingKind kind, int device);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_PLATFORM_CUDA_CUDA_PLATFORM_H_
