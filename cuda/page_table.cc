#include "cuda/page_table.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"

namespace bfc::cuda {
namespace {

CUmemAccessDesc Access(int ordinal, CUmemAccess_flags flags) {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = ordinal;
  access.flags = flags;
  return access;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PageTable>> PageTable::Open(const Device& device, uint64_t least_page_bytes) {
  absl::StatusOr<int> supported = device.Attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  if (!supported.ok()) return supported.status();
  if (*supported == 0) return nullptr;
  absl::StatusOr<int> rdma = device.Attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
  if (!rdma.ok()) return rdma.status();

  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device.ordinal();
  // Network cards can reach cuMemAlloc's memory, but these pages only if that is asked for now.
  properties.allocFlags.gpuDirectRDMACapable = *rdma != 0 ? 1 : 0;

  size_t granularity = 0;
  absl::Status status = device.RunRelaxed([&](const Driver& driver) {
    return driver.cuMemGetAllocationGranularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  });
  if (!status.ok()) return status;
  if (!std::has_single_bit(granularity)) return nullptr;
  if (least_page_bytes != 0 && !std::has_single_bit(least_page_bytes)) {
    return absl::InvalidArgumentError(absl::StrCat("a page of ", least_page_bytes, " bytes is not a power of two"));
  }
  return std::unique_ptr<PageTable>(
      new PageTable(device, properties, std::max<uint64_t>(granularity, least_page_bytes)));
}

PageTable::PageTable(const Device& device, const CUmemAllocationProp& properties, uint64_t page_bytes)
    : device_(device),
      properties_(properties),
      page_bytes_(page_bytes),
      access_{Access(device.ordinal(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE)} {}

absl::StatusOr<uint64_t> PageTable::Reserve(uint64_t bytes) {
  auto record = std::set<uint64_t>{0}.extract(0);
  CUdeviceptr address = 0;
  absl::Status status = device_.RunRelaxed(
      [&](const Driver& driver) { return driver.cuMemAddressReserve(&address, bytes, page_bytes_, 0, 0); });
  if (!status.ok()) return status;
  record.value() = address;
  reservations_.insert(std::move(record));
  return address;
}

absl::Status PageTable::Unreserve(uint64_t address, uint64_t bytes) {
  absl::Status status = device_.Dispose([&](const Driver& driver) { return driver.cuMemAddressFree(address, bytes); });
  if (status.ok()) reservations_.erase(address);
  return status;
}

absl::Status PageTable::Map(uint64_t address, uint64_t bytes) {
  std::map<uint64_t, Handle> pages;
  for (uint64_t offset = 0; offset < bytes; offset += page_bytes_) pages.emplace_hint(pages.end(), address + offset, 0);
  // With room for every page to become a spare, Unmap needs no memory.
  if (const size_t handles = mapped_.size() + std::max(spares_.size(), pages.size()); handles > spares_.capacity()) {
    spares_.reserve(2 * handles);
  }
  return device_.RunRelaxed([&](const Driver& driver) {
    const size_t spares_before = spares_.size();
    // All memory is taken before any is mapped, so the usual failure has nothing to unmap.
    absl::Status status = StockSpares(driver, bytes / page_bytes_);
    if (status.ok()) status = MapSpares(driver, address, bytes / page_bytes_);
    if (!status.ok()) {
      ReleaseSparesBeyond(driver, spares_before);
      return status;
    }
    for (auto page = pages.rbegin(); page != pages.rend(); ++page) {
      page->second = spares_.back();
      spares_.pop_back();
    }
    mapped_.merge(pages);
    return status;
  });
}

absl::Status PageTable::StockSpares(const Driver& driver, size_t count) {
  while (spares_.size() < count) {
    Handle handle = 0;
    if (absl::Status status = driver.cuMemCreate(&handle, page_bytes_, &properties_, 0); !status.ok()) return status;
    spares_.push_back(handle);
  }
  return absl::OkStatus();
}

absl::Status PageTable::MapSpares(const Driver& driver, uint64_t address, size_t count) {
  const size_t first = spares_.size() - count;
  absl::Status status;
  size_t done = 0;
  while (done < count && status.ok()) {
    status = driver.cuMemMap(address + done * page_bytes_, page_bytes_, 0, spares_[first + done], 0);
    if (status.ok()) ++done;
  }
  if (status.ok()) status = driver.cuMemSetAccess(address, count * page_bytes_, access_.data(), access_.size());
  if (status.ok()) return status;
  // A driver that cannot undo a mapping has a worse fault than the first, and it is not lack of room.
  absl::Status undone = done == 0 ? absl::OkStatus() : driver.cuMemUnmap(address, done * page_bytes_);
  return undone.ok() ? status : undone;
}

absl::Status PageTable::Unmap(uint64_t address, uint64_t bytes) {
  return device_.Dispose([&](const Driver& driver) {
    const auto first = mapped_.lower_bound(address);
    const auto last = mapped_.lower_bound(address + bytes);
    if (static_cast<uint64_t>(std::distance(first, last)) * page_bytes_ != bytes) {
      return absl::InvalidArgumentError("the range to unmap is not made of whole, mapped pages");
    }
    if (absl::Status status = driver.cuMemUnmap(address, bytes); !status.ok()) return status;
    for (auto page = first; page != last; ++page) spares_.push_back(page->second);
    mapped_.erase(first, last);
    return absl::OkStatus();
  });
}

void PageTable::ReleaseSpares() {
  if (spares_.empty()) return;
  device_
      .Dispose([&](const Driver& driver) {
        ReleaseSparesBeyond(driver, 0);
        return absl::OkStatus();
      })
      .IgnoreError();
}

void PageTable::ReleaseSparesBeyond(const Driver& driver, size_t count) {
  while (spares_.size() > count && driver.cuMemRelease.raw(spares_.back()) == CUDA_SUCCESS) spares_.pop_back();
}

absl::Status PageTable::GrantAccess(int peer) {
  for (const CUmemAccessDesc& access : access_) {
    if (access.location.id == peer) return absl::OkStatus();
  }
  if (absl::Status status = device_.CheckPeer(peer); !status.ok()) return status;

  access_.reserve(access_.size() + 1);
  struct Run {
    uint64_t address;
    uint64_t bytes;
  };
  std::vector<Run> runs;
  for (const auto& [address, handle] : mapped_) {
    // Two reservations may touch, but no call may span them.
    if (runs.empty() || runs.back().address + runs.back().bytes != address || reservations_.contains(address)) {
      runs.push_back({address, 0});
    }
    runs.back().bytes += page_bytes_;
  }

  return device_.RunRelaxed([&](const Driver& driver) {
    const CUmemAccessDesc grant = Access(peer, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    const CUmemAccessDesc revoke = Access(peer, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    for (size_t i = 0; i < runs.size(); ++i) {
      absl::Status status = driver.cuMemSetAccess(runs[i].address, runs[i].bytes, &grant, 1);
      if (status.ok()) continue;
      // The run that failed may have been granted in part.
      for (size_t j = 0; j <= i; ++j) driver.cuMemSetAccess.raw(runs[j].address, runs[j].bytes, &revoke, 1);
      return status;
    }
    access_.push_back(grant);
    return absl::OkStatus();
  });
}

}  // namespace bfc::cuda
