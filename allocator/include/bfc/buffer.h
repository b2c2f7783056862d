// Buffer: owns one block, and frees it in its destructor. It never touches the memory, which may be a device's.
//
// It is move-only. Only one thread may use a Buffer at a time.
#ifndef BFC_BUFFER_H_
#define BFC_BUFFER_H_

#include <cstddef>
#include <optional>
#include <utility>

#include "bfc/allocator_ref.h"

namespace bfc {

class Buffer {
 public:
  Buffer() = default;
  // Aligned to 256 bytes, and not initialised. Work on it must be finished before it is freed.
  explicit Buffer(size_t bytes, AllocatorRef from = AllocatorRef::Default(BFC_HOST))
      : block_{from.handle(), internal::CheckBlock(bfc_allocate(from.handle(), bytes, 0), bytes), bytes, {}} {}
  // Allocated and freed in the order of a cudaStream_t, which must outlive the buffer.
  Buffer(size_t bytes, AllocatorRef from, void* stream)
      : block_{from.handle(), nullptr, bytes, internal::AsCompiled(stream)} {
    block_.data = internal::CheckBlock(bfc_allocate_async(from.handle(), bytes, 0, *block_.stream), bytes);
  }

  Buffer(Buffer&& other) noexcept : block_(std::exchange(other.block_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer taken(std::move(other));
    std::swap(block_, taken.block_);
    return *this;
  }

  ~Buffer() {
    if (block_.data == nullptr) return;
    internal::CheckFree(block_.stream ? bfc_free_async(block_.from, block_.data, *block_.stream)
                                      : bfc_free(block_.from, block_.data));
  }

  // Null if the size is 0.
  void* data() const noexcept { return block_.data; }
  size_t size() const noexcept { return block_.bytes; }

  // Gives up ownership: the buffer becomes empty, and the caller must free the block.
  [[nodiscard]] void* release() noexcept { return std::exchange(block_, {}).data; }

 private:
  struct Block {
    bfc_allocator* from;
    void* data;
    size_t bytes;
    std::optional<void*> stream;
  };

  Block block_ = {};
};

}  // namespace bfc

#endif  // BFC_BUFFER_H_
