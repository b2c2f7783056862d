// A library's malloc as a contestant, with its default settings and its own alignment, which is its quickest path.
#include "bench/peers/contestant.h"
#include "bench/peers/library.h"

namespace peers {
namespace {

class Malloc final : public Contestant {
 public:
  Malloc(const Library& library, const std::string& prefix)
      : allocate_(library.Find<void*(size_t)>(prefix + "malloc")), free_(library.Find<void(void*)>(prefix + "free")) {}

  void* Allocate(size_t bytes) { return allocate_(bytes); }
  void Free(void* block) { free_(block); }

  bool Run(std::span<const bfc::Operation> operations, Slots& slots) override {
    return bfc::RunWorkload(operations, *this, slots.blocks.data());
  }

 private:
  void* (*allocate_)(size_t);
  void (*free_)(void*);
};

}  // namespace

std::unique_ptr<Contestant> MakeMalloc(const std::string& library, const std::string& prefix) {
  return std::make_unique<Malloc>(Library(library), prefix);
}

}  // namespace peers
