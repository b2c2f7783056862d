#include "cuda/page_kinds.h"

#include <algorithm>
#include <bit>

namespace bfc::cuda {
namespace {

CUmemAllocationProp Kind(int ordinal, bool rdma, bool exportable) {
  CUmemAllocationProp kind{};
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  kind.location.id = ordinal;
  kind.allocFlags.gpuDirectRDMACapable = rdma ? 1 : 0;
  kind.requestedHandleTypes = exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
  return kind;
}

// Leaves the kind out if the driver refuses it, or gives it a granularity that no pool can use.
absl::Status Add(const Device& device, const CUmemAllocationProp& kind, PageKinds& list) {
  const bool plain = kind.allocFlags.gpuDirectRDMACapable == 0 && kind.requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE;
  size_t minimum = 0;
  size_t recommended = 0;
  CUresult result = CUDA_SUCCESS;
  absl::Status status = device.RunRelaxed([&](const Driver& driver) {
    const auto& ask = driver.cuMemGetAllocationGranularity;
    result = ask.raw(&minimum, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result == CUDA_SUCCESS && kind.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE) {
      result = ask.raw(&recommended, &kind, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    }
    return ask.Check(result);
  });
  if (!status.ok()) return !plain && MayRefuseKind(result) ? absl::OkStatus() : status;
  if (!std::has_single_bit(minimum)) return absl::OkStatus();
  if (!std::has_single_bit(recommended)) recommended = minimum;

  list.kinds.push_back(kind);
  list.minimum_granularity = std::max<uint64_t>(list.minimum_granularity, minimum);
  list.recommended_granularity = std::max<uint64_t>({list.recommended_granularity, minimum, recommended});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PageKinds> ListPageKinds(const Device& device) {
  PageKinds list;
  const absl::StatusOr<int> paged = device.Attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  if (!paged.ok()) return paged.status();
  if (*paged == 0) return list;
  const absl::StatusOr<int> has_rdma = device.Attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
  if (!has_rdma.ok()) return has_rdma.status();
  const absl::StatusOr<int> has_export =
      device.Attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  if (!has_export.ok()) return has_export.status();

  // RDMA is given up first, since it is the one that WSL2 is known to refuse.
  for (const bool exportable : {true, false}) {
    for (const bool rdma : {true, false}) {
      if ((exportable && *has_export == 0) || (rdma && *has_rdma == 0)) continue;
      if (absl::Status status = Add(device, Kind(device.ordinal(), rdma, exportable), list); !status.ok()) {
        return status;
      }
    }
  }
  return list;
}

bool MayRefuseKind(CUresult result) {
  // cuda.h gives the first four for cuMemCreate. WSL2 refuses the RDMA flag with the last.
  return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_DEVICE ||
         result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_UNKNOWN;
}

}  // namespace bfc::cuda
