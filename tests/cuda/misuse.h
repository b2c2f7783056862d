// Ways to break the driver's rules for virtual memory. A test shows that the fake objects to each,
// and the probe prints what a real driver returns.
#ifndef BFC_TESTS_CUDA_MISUSE_H_
#define BFC_TESTS_CUDA_MISUSE_H_

#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "cuda/page_mapper.h"
#include "tests/cuda/gpu.h"

namespace bfc::gpu {

// The allocation properties that a pool ends up with on this driver, which may offer less than the device advertises.
inline CUmemAllocationProp AcceptedPageProperties(const Gpu& gpu) {
  const std::unique_ptr<cuda::PageMapper> mapper = Must(cuda::PageMapper::Open(gpu.device(), 0));
  if (mapper == nullptr) throw std::runtime_error("the device has no virtual memory");
  const uint64_t bytes = mapper->page_bytes();
  const uint64_t address = Must(mapper->Reserve(bytes));
  Must(mapper->Map(address, bytes));
  Must(mapper->Unmap(address, bytes));
  Must(mapper->Unreserve(address, bytes));
  return mapper->properties();
}

// A reservation of eight pages. The first two are mapped to one handle, and a one-page handle is left unmapped.
struct Scene {
  explicit Scene(const Gpu& gpu) : gpu(gpu), api(gpu.api()), properties(AcceptedPageProperties(gpu)) {
    access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    gpu.Call(api.cuMemGetAllocationGranularity, &page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    gpu.Call(api.cuMemAddressReserve, &base, 8 * page, 0, 0, 0);
    gpu.Call(api.cuMemCreate, &pair, 2 * page, &properties, 0);
    gpu.Call(api.cuMemCreate, &single, page, &properties, 0);
    gpu.Call(api.cuMemMap, base, 2 * page, 0, pair, 0);
    vacant = base + 4 * page;
  }

  const Gpu& gpu;
  const Api& api;
  CUmemAllocationProp properties;
  CUmemAccessDesc access{};
  size_t page = 0;
  CUdeviceptr base = 0;
  CUdeviceptr vacant = 0;
  CUmemGenericAllocationHandle pair = 0;
  CUmemGenericAllocationHandle single = 0;
  // For calls to write to.
  unsigned long long out = 0;
};

struct Misuse {
  const char* what;
  // Part of the fake's objection.
  const char* objection;
  std::function<CUresult(Scene&)> commit;
};

inline std::vector<Misuse> MemoryMisuses() {
#define BFC_MISUSE(what, objection, function, ...)                                   \
  Misuse {                                                                           \
    what, objection, [](Scene& s) { return s.gpu.Try(s.api.function, __VA_ARGS__); } \
  }
  return {
      BFC_MISUSE("allocate 0 bytes", "0 bytes", cuMemAlloc, &s.out, 0),
      BFC_MISUSE("cuMemFree a mapping", "not the start", cuMemFree, s.base),
      BFC_MISUSE("reserve half a page", "granularity", cuMemAddressReserve, &s.out, s.page / 2, 0, 0, 0),
      BFC_MISUSE("reserve with flags", "flags", cuMemAddressReserve, &s.out, s.page, 0, 0, 1),
      BFC_MISUSE("create half a page", "granularity", cuMemCreate, &s.out, s.page / 2, &s.properties, 0),
      BFC_MISUSE("create with flags", "flags", cuMemCreate, &s.out, s.page, &s.properties, 1),
      BFC_MISUSE("map at an offset", "indivisible", cuMemMap, s.vacant, s.page, s.page, s.pair, 0),
      BFC_MISUSE("map part of a handle", "indivisible", cuMemMap, s.vacant, s.page, 0, s.pair, 0),
      BFC_MISUSE("map at an unaligned address", "granularity", cuMemMap, s.vacant + 256, s.page, 0, s.single, 0),
      BFC_MISUSE("map over a mapping", "already mapped", cuMemMap, s.base + s.page, s.page, 0, s.single, 0),
      BFC_MISUSE("map past the reservation", "reservation", cuMemMap, s.base + 7 * s.page, 2 * s.page, 0, s.pair, 0),
      BFC_MISUSE("unmap part of a mapping", "whole", cuMemUnmap, s.base, s.page),
      BFC_MISUSE("unmap a mapping and a gap", "whole", cuMemUnmap, s.base, 3 * s.page),
      BFC_MISUSE("unmap nothing", "whole", cuMemUnmap, s.vacant, s.page),
      BFC_MISUSE("set access on part of a mapping", "whole", cuMemSetAccess, s.base, s.page, &s.access, 1),
      BFC_MISUSE("set access on nothing", "whole", cuMemSetAccess, s.vacant, s.page, &s.access, 1),
      BFC_MISUSE("free part of a reservation", "exactly", cuMemAddressFree, s.vacant, 4 * s.page),
      BFC_MISUSE("free a reservation that is mapped", "still mapped", cuMemAddressFree, s.base, 8 * s.page),
  };
#undef BFC_MISUSE
}

}  // namespace bfc::gpu

#endif  // BFC_TESTS_CUDA_MISUSE_H_
