#include "allocator/adapters/torch/entry_points.h"

#include <array>
#include <atomic>
#include <stdexcept>
#include <string>
#include <utility>

#include "allocator/adapters/torch/errors.h"
#include "bfc/allocator_ref.h"
#include "bfc/bfc.h"

namespace bfc::torch {
namespace {

// Libraries that retry with a smaller batch look for these words of PyTorch's own messages.
constexpr char kCudaLead[] = "CUDA out of memory. ";
constexpr char kHostLead[] = "DefaultCPUAllocator: can't allocate memory. ";

// PyTorch's cache cuts a segment into blocks that it expects to be aligned to this.
constexpr size_t kSegmentAlignment = 512;

// The devices that PyTorch has used. Its ordinals are 8 bits with a sign.
constexpr int kMostDevices = 128;
constinit std::array<std::atomic<bfc_allocator*>, kMostDevices> pools;
// Those whose peers have been granted access too.
constinit std::array<std::atomic<bool>, kMostDevices> ready;
constinit std::array<std::atomic<bool>, kMostDevices> open_to_all;

// PyTorch has no hook for peer access, and copies between devices as if it had been granted. Two
// threads may both do this, which is harmless. It fails where regions need no grant, or the devices
// are not peers.
void Introduce(int device, bfc_allocator* pool) {
  pools[device].store(pool);
  for (int other = 0; other < kMostDevices; ++other) {
    bfc_allocator* const peer = pools[other].load();
    if (peer == nullptr || other == device) continue;
    bfc_grant_peer_access(pool, other);
    bfc_grant_peer_access(peer, device);
  }
  ready[device].store(true);
}

// Beside a MemPool, the other devices use PyTorch's own allocator, so nothing tells of them.
void OpenToAll(int device, bfc_allocator* pool) {
  // The first ordinal that the driver does not have ends it.
  for (int other = 0; other < kMostDevices; ++other) {
    if (other != device && bfc_grant_peer_access(pool, other) == BFC_ERROR_INVALID) break;
  }
  open_to_all[device].store(true);
}

bfc_allocator* Open(int device) {
  if (device < 0 || device >= kMostDevices) throw std::runtime_error("bfc: no CUDA device " + std::to_string(device));
  bfc_allocator* const pool = bfc_default_allocator(device);
  if (pool == nullptr) ThrowLastError(kCudaLead);
  if (!ready[device].load()) Introduce(device, pool);
  return pool;
}

// Null if no pool has the block. Asking the wrong pool is slow, so the last right one is asked first.
bfc_allocator* OwnerOf(const void* block) {
  thread_local int last = 0;
  for (int i = 0; i < kMostDevices; ++i) {
    const int device = (last + i) % kMostDevices;
    bfc_allocator* const pool = pools[device].load();
    if (pool == nullptr || bfc_allocated_size(pool, block) == 0) continue;
    last = device;
    return pool;
  }
  return nullptr;
}

}  // namespace

extern "C" {

void* bfc_torch_allocate(size_t bytes, int device, void* stream) {
  if (bytes == 0) return nullptr;
  void* const block = bfc_allocate_async(Open(device), bytes, 0, stream);
  if (block == nullptr) ThrowLastError(kCudaLead);
  return block;
}

void* bfc_torch_allocate_segment(size_t bytes, int device, void* stream) {
  if (bytes == 0) return nullptr;
  bfc_allocator* const pool = Open(device);
  if (!open_to_all[device].load()) OpenToAll(device, pool);
  // After a null, some versions of PyTorch empty their cache and ask again. One dump is enough.
  thread_local size_t refused = 0;
  const bool is_retry = std::exchange(refused, 0) == bytes;
  void* const block = (is_retry ? bfc_try_allocate_async : bfc_allocate_async)(pool, bytes, kSegmentAlignment, stream);
  if (block != nullptr) return block;
  if (bfc_last_error_code() != BFC_ERROR_OUT_OF_MEMORY) ThrowLastError();
  if (!is_retry) refused = bytes;
  return nullptr;
}

void bfc_torch_free(void* block, size_t /*bytes*/, int device, void* stream) noexcept {
  if (block == nullptr) return;
  internal::CheckFree(bfc_free_async(bfc_default_allocator(device), block, stream));
}

void bfc_torch_free_segment(void* block, size_t bytes, int device, void* stream) noexcept {
  bfc_torch_free(block, bytes, device, stream);
  if (block != nullptr) bfc_trim(bfc_default_allocator(device));
}

void bfc_torch_record_stream(void* block, void* stream) {
  bfc_allocator* const pool = block != nullptr ? OwnerOf(block) : nullptr;
  if (pool != nullptr && bfc_record_stream(pool, block, stream) != 0) ThrowLastError();
}

void bfc_torch_empty_cache() {
  for (const auto& slot : pools) {
    if (bfc_allocator* const pool = slot.load()) bfc_trim(pool);
  }
}

void bfc_torch_set_memory_fraction(double /*fraction*/, int /*device*/) {
  throw std::runtime_error("bfc: a pool's limit is set when it is made, as in bfc.torch.install(limit=\"80%\")");
}

void* bfc_torch_allocate_host(size_t bytes) {
  if (bytes == 0) return nullptr;
  bfc_allocator* const pool = bfc_default_allocator(BFC_HOST);
  void* const block = pool != nullptr ? bfc_allocate(pool, bytes, 0) : nullptr;
  if (block == nullptr) ThrowLastError(kHostLead);
  return block;
}

bool bfc_torch_free_host(void* block) noexcept {
  return bfc_free(bfc_default_allocator(BFC_HOST), block) != BFC_ERROR_INVALID;
}

}  // extern "C"
}  // namespace bfc::torch
