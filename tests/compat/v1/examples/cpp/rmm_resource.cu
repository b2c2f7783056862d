// RMM, and so every RAPIDS library, on the current device's default allocator.
#include <bfc/cccl.h>

#include <cstdio>
#include <rmm/cuda_stream.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/mr/per_device_resource.hpp>

int main() try {
  rmm::mr::set_current_device_resource(bfc::CcclResource());

  const rmm::cuda_stream stream;
  const rmm::device_uvector<float> column(1 << 20, stream);
  std::printf("%zu floats at %p\n", column.size(), static_cast<const void*>(column.data()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
