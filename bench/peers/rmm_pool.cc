// RMM's pool_memory_resource as a contestant, on the null runtime's default stream.
#include <optional>

#include "bench/peers/contestant.h"
#include "rmm/logger.hpp"
#include "rmm/mr/cuda_memory_resource.hpp"
#include "rmm/mr/pool_memory_resource.hpp"

// The pool is all in headers but for this call. librmm.so answers it with a CUDA runtime that is linked
// into it statically and needs a driver, so this definition takes its place.
rmm::cuda_device_id rmm::get_current_cuda_device() { return cuda_device_id(0); }

namespace peers {
namespace {

class Rmm final : public Contestant {
 public:
  Rmm(uint64_t initial_bytes, std::optional<size_t> limit) : pool_(&upstream_, initial_bytes, limit) {}

  bool Run(std::span<const bfc::Operation> operations, Slots& slots) override {
    try {
      for (const auto [bytes, slot] : operations) {
        if (bytes == 0) {
          pool_.deallocate(stream_, slots.blocks[slot], slots.sizes[slot]);
        } else {
          slots.blocks[slot] = pool_.allocate(stream_, bytes);
          slots.sizes[slot] = bytes;
        }
      }
    } catch (const rmm::out_of_memory&) {
      return false;
    }
    return true;
  }

  // The pool never shrinks.
  uint64_t PeakPoolBytes() const override { return pool_.pool_size(); }

 private:
  const rmm::cuda_stream_view stream_;
  rmm::mr::cuda_memory_resource upstream_;
  rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource> pool_;
};

}  // namespace

std::unique_ptr<Contestant> MakeRmm(Regions regions, uint64_t limit) {
  // The search for a limit fails on purpose.
  rmm::default_logger().set_level(rapids_logger::level_enum::off);
  // Given a maximum, a growing pool takes half of what is left at each step. With none, it doubles.
  const std::optional<size_t> maximum = limit == kNoLimit ? std::nullopt : std::optional<size_t>(limit);
  return std::make_unique<Rmm>(regions == Regions::kFixed ? limit : 0, maximum);
}

}  // namespace peers
