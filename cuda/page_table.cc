#include "cuda/page_table.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cuda/memory.h"
#include "cuda/page_kinds.h"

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

// One try at a Map, with one kind of page. It notes whether the kind may be why it failed.
class PageTable::Attempt {
 public:
  explicit Attempt(const CUmemAllocationProp& kind) : kind_(kind) {}

  template <typename Function, typename... Arguments>
  absl::Status Call(const Function& function, Arguments... arguments) {
    const CUresult result = function.raw(arguments...);
    refused_ = MayRefuseKind(result);
    return function.Check(result);
  }
  absl::Status Create(const Driver& driver, uint64_t bytes, Handle* handle) {
    return Call(driver.cuMemCreate, handle, bytes, &kind_, 0);
  }

  bool refused() const { return refused_; }

 private:
  const CUmemAllocationProp kind_;
  bool refused_ = false;
};

absl::StatusOr<std::unique_ptr<PageTable>> PageTable::Open(const Device& device, uint64_t least_page_bytes) {
  absl::StatusOr<PageKinds> list = ListPageKinds(device);
  if (!list.ok()) return list.status();
  if (list->kinds.empty()) return nullptr;
  if (least_page_bytes != 0 && !std::has_single_bit(least_page_bytes)) {
    return absl::InvalidArgumentError(absl::StrCat("a page of ", least_page_bytes, " bytes is not a power of two"));
  }
  const uint64_t page_bytes =
      least_page_bytes == 0 ? list->recommended_granularity : std::max(list->minimum_granularity, least_page_bytes);
  return std::unique_ptr<PageTable>(new PageTable(device, std::move(list->kinds), page_bytes));
}

PageTable::PageTable(const Device& device, std::vector<CUmemAllocationProp> kinds, uint64_t page_bytes)
    : device_(device),
      kinds_(std::move(kinds)),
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

// Only a whole Map shows that a kind works: WSL2 creates and maps an RDMA page, and then refuses access to it.
absl::Status PageTable::Map(uint64_t address, uint64_t bytes) {
  absl::Status first_refusal;
  for (const CUmemAllocationProp& kind : kinds_) {
    Attempt attempt(kind);
    absl::Status status = TryMap(attempt, address, bytes);
    if (status.ok()) {
      kinds_.front() = kind;
      kinds_.resize(1);
      return status;
    }
    // A spare that could not be released would pass for one of the next kind.
    if (!attempt.refused() || !spares_.empty()) return status;
    first_refusal.Update(status);
  }
  // Every kind failed, so the kind was not the cause, and none is given up.
  return first_refusal;
}

absl::Status PageTable::TryMap(Attempt& attempt, uint64_t address, uint64_t bytes) {
  const uint64_t new_bytes = bytes - std::min<uint64_t>(bytes, spares_.size() * page_bytes_);
  if (absl::Status status = CheckRoom(attempt, new_bytes); !status.ok()) return status;

  std::map<uint64_t, Handle> pages;
  for (uint64_t offset = 0; offset < bytes; offset += page_bytes_) pages.emplace_hint(pages.end(), address + offset, 0);
  // With room for every page to become a spare, Unmap needs no memory.
  if (const size_t handles = mapped_.size() + std::max(spares_.size(), pages.size()); handles > spares_.capacity()) {
    spares_.reserve(2 * handles);
  }
  return device_.RunRelaxed([&](const Driver& driver) {
    const size_t spares_before = spares_.size();
    // All memory is taken before any is mapped, so the usual failure has nothing to unmap.
    absl::Status status = StockSpares(driver, attempt, bytes / page_bytes_);
    if (status.ok()) status = MapSpares(driver, attempt, address, bytes / page_bytes_);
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

// The driver's cost follows the number of handles, so running out page by page could take seconds.
// A large request that seems not to fit is therefore tried first with a few large handles.
absl::Status PageTable::CheckRoom(Attempt& attempt, uint64_t bytes) const {
  constexpr uint64_t kTrialHandleBytes = uint64_t{256} << 20;
  if (bytes <= kTrialHandleBytes || page_bytes_ >= kTrialHandleBytes) return absl::OkStatus();
  const absl::StatusOr<MemoryInfo> info = GetMemoryInfo(device_);
  if (!info.ok() || bytes <= info->free_bytes) return info.status();

  std::vector<Handle> handles;
  handles.reserve(bytes / kTrialHandleBytes + 1);
  return device_.RunRelaxed([&](const Driver& driver) {
    absl::Status status;
    for (uint64_t taken = 0; taken < bytes && status.ok(); taken += kTrialHandleBytes) {
      Handle handle = 0;
      status = attempt.Create(driver, std::min(kTrialHandleBytes, bytes - taken), &handle);
      if (status.ok()) handles.push_back(handle);
    }
    absl::Status released;
    for (const Handle handle : handles) released.Update(driver.cuMemRelease(handle));
    return released.ok() ? status : released;
  });
}

absl::Status PageTable::StockSpares(const Driver& driver, Attempt& attempt, size_t count) {
  while (spares_.size() < count) {
    Handle handle = 0;
    if (absl::Status status = attempt.Create(driver, page_bytes_, &handle); !status.ok()) return status;
    spares_.push_back(handle);
  }
  return absl::OkStatus();
}

absl::Status PageTable::MapSpares(const Driver& driver, Attempt& attempt, uint64_t address, size_t count) {
  const size_t first = spares_.size() - count;
  absl::Status status;
  size_t done = 0;
  while (done < count && status.ok()) {
    status = attempt.Call(driver.cuMemMap, address + done * page_bytes_, page_bytes_, 0, spares_[first + done], 0);
    if (status.ok()) ++done;
  }
  if (status.ok()) {
    status = attempt.Call(driver.cuMemSetAccess, address, count * page_bytes_, access_.data(), access_.size());
  }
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
