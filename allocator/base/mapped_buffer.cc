#include "allocator/base/mapped_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/base/macros.h"
#include "allocator/base/align.h"

namespace bfc {
namespace {

constexpr size_t kSmallestPage = 4 * kKiB;

void* MapFresh(size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void* Remap(void* old, size_t old_bytes, size_t bytes) {
#ifdef BFC_SANITIZED
  // The sanitizers do not follow mremap.
  void* fresh = MapFresh(bytes);
  if (fresh == MAP_FAILED) return fresh;
  std::memcpy(fresh, old, old_bytes);
  munmap(old, old_bytes);
  return fresh;
#else
  return mremap(old, old_bytes, bytes, MREMAP_MAYMOVE);
#endif
}

}  // namespace

MappedBuffer::~MappedBuffer() {
  if (data_ != nullptr) munmap(data_, capacity_);
}

bool MappedBuffer::Grow(size_t bytes) {
  const size_t capacity = std::bit_ceil(std::max<size_t>(bytes, 64 * kKiB));
  void* data = data_ == nullptr ? MapFresh(capacity) : Remap(data_, capacity_, capacity);
  if (data == MAP_FAILED) return false;
  data_ = static_cast<char*>(data);
  capacity_ = capacity;
  return true;
}

void MappedBuffer::Prefault(size_t bytes) {
  ABSL_ASSERT(bytes <= capacity_);
  madvise(data_, capacity_, MADV_HUGEPAGE);
  volatile char* const pages = data_;
  for (size_t offset = 0; offset < bytes; offset += kSmallestPage) pages[offset] = 0;
}

}  // namespace bfc
