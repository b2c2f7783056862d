// Reserved device addresses, and the physical pages behind them.
//
// A physical handle cannot be divided, so there is one per page. Every mapped page is accessible to
// the device and to each peer that was granted access. A call that fails changes nothing, so
// each takes its host memory before it calls the driver. One call at a time.
// Ranges are whole pages of one reservation.
//
// All pages are of one kind (page_kinds.h): the most capable with which a Map has succeeded.
#ifndef BFC_CUDA_PAGE_TABLE_H_
#define BFC_CUDA_PAGE_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/device.h"

namespace bfc::cuda {

class PageTable {
 public:
  // Null if the device has no virtual memory. `least_page_bytes` is a power of two, which is raised
  // to the device's minimum granularity, or 0 for the recommended one.
  static absl::StatusOr<std::unique_ptr<PageTable>> Open(const Device& device, uint64_t least_page_bytes);

  // Releases the spares. Pages that are still mapped leak, since work may be using them.
  ~PageTable() { ReleaseSpares(); }

  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;

  uint64_t page_bytes() const { return page_bytes_; }
  // Final once a Map has succeeded.
  const CUmemAllocationProp& kind() const { return kinds_.front(); }

  absl::StatusOr<uint64_t> Reserve(uint64_t bytes);
  absl::Status Unreserve(uint64_t address, uint64_t bytes);

  // Uses up the spares before it takes more of the device's memory. With too little of that, it
  // gives kResourceExhausted, whatever cuMemGetInfo says.
  absl::Status Map(uint64_t address, uint64_t bytes);
  // The pages become spares. The driver does not wait for work that touches them: the caller must.
  absl::Status Unmap(uint64_t address, uint64_t bytes);
  // A spare that the driver refuses to release is kept for the next time.
  void ReleaseSpares();

  // Covers present and future pages.
  absl::Status GrantAccess(int peer);

 private:
  using Handle = CUmemGenericAllocationHandle;

  class Attempt;

  PageTable(const Device& device, std::vector<CUmemAllocationProp> kinds, uint64_t page_bytes);

  absl::Status TryMap(Attempt& attempt, uint64_t address, uint64_t bytes);
  absl::Status CheckRoom(Attempt& attempt, uint64_t bytes) const;
  absl::Status StockSpares(const Driver& driver, Attempt& attempt, size_t count);
  absl::Status MapSpares(const Driver& driver, Attempt& attempt, uint64_t address, size_t count);
  void ReleaseSparesBeyond(const Driver& driver, size_t count);

  const Device device_;
  // The kinds that are still to be tried, in order. Only one is left once a Map has succeeded.
  std::vector<CUmemAllocationProp> kinds_;
  const uint64_t page_bytes_;
  std::vector<CUmemAccessDesc> access_;
  std::set<uint64_t> reservations_;
  std::map<uint64_t, Handle> mapped_;
  std::vector<Handle> spares_;
};

}  // namespace bfc::cuda

#endif  // BFC_CUDA_PAGE_TABLE_H_
