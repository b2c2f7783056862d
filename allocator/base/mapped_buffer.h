// Zeroed, page-aligned host memory that grows by remapping rather than by copying, so that doubling a large table is
// quick enough to do under a lock. Growing keeps the contents, but may move them. A page costs nothing until it is
// touched. Not thread-safe.
#ifndef BFC_ALLOCATOR_BASE_MAPPED_BUFFER_H_
#define BFC_ALLOCATOR_BASE_MAPPED_BUFFER_H_

#include <cstddef>
#include <utility>

namespace bfc {

class MappedBuffer {
 public:
  MappedBuffer() = default;
  MappedBuffer(MappedBuffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), capacity_(std::exchange(other.capacity_, 0)) {}
  MappedBuffer& operator=(MappedBuffer&&) = delete;
  ~MappedBuffer();

  // Returns false, with nothing changed, if the host has no memory.
  [[nodiscard]] bool Reserve(size_t bytes) { return bytes <= capacity_ || Grow(bytes); }
  // Takes the page faults of the first `bytes` now, rather than at their first use. It writes a zero to each page, so
  // call it before storing anything there.
  void Prefault(size_t bytes);

  char* data() const { return data_; }
  size_t capacity() const { return capacity_; }

 private:
  bool Grow(size_t bytes);

  char* data_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_MAPPED_BUFFER_H_
