// What a device's physical pages can be made ready for: network cards (GPUDirect RDMA) and export
// to other processes. Both must be asked for when a page is created.
//
// A driver may advertise either one and then refuse it, so this lists the combinations to try. Thread-safe.
#ifndef BFC_CUDA_PAGE_KINDS_H_
#define BFC_CUDA_PAGE_KINDS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "cuda/device.h"

namespace bfc::cuda {

struct PageKinds {
  // The most capable comes first. Empty if the device has no virtual memory.
  std::vector<CUmemAllocationProp> kinds;
  // Both are powers of two, and suit every kind. NCCL asks for the recommended one.
  uint64_t minimum_granularity = 0;
  uint64_t recommended_granularity = 0;
};

absl::StatusOr<PageKinds> ListPageKinds(const Device& device);

// Whether a call may have failed only because of the kind of page. Never true of a lack of memory,
// or of an error that an earlier kernel left behind.
bool MayRefuseKind(CUresult result);

}  // namespace bfc::cuda

#endif  // BFC_CUDA_PAGE_KINDS_H_
