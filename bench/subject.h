// A pool on simulated memory, as the benchmarks call it: through the C ABI, and by default on stream 0.
//
// A simulated stream is only a name, and is busy until the pool waits for it, so its frees stay pending.
#ifndef BFC_BENCH_SUBJECT_H_
#define BFC_BENCH_SUBJECT_H_

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "bfc/bfc.h"

namespace bfc {

// The stream that a call names, if it names one.
using CallStream = std::optional<uintptr_t>;
inline constexpr CallStream kStreamZero = 0;
inline constexpr CallStream kOtherStream = 0x10;
inline constexpr CallStream kNoStream = std::nullopt;

class Subject {
 public:
  explicit Subject(const std::string& options = "", CallStream stream = kStreamZero)
      : allocator_(bfc_create(("backing=simulated,dump_dir=,max_logs=0," + options).c_str())), stream_(stream) {
    if (allocator_ != nullptr) return;
    std::fprintf(stderr, "%s\n", bfc_last_error());
    std::exit(2);
  }
  ~Subject() { bfc_destroy(allocator_); }

  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  void* Allocate(size_t bytes, CallStream stream) {
    return stream ? bfc_allocate_async(allocator_, bytes, 256, reinterpret_cast<void*>(*stream))
                  : bfc_allocate(allocator_, bytes, 256);
  }
  int Free(void* block, CallStream stream) {
    return stream ? bfc_free_async(allocator_, block, reinterpret_cast<void*>(*stream)) : bfc_free(allocator_, block);
  }
  void* Allocate(size_t bytes) { return Allocate(bytes, stream_); }
  int Free(void* block) { return Free(block, stream_); }

  // Takes twice as many blocks as `holes`, and frees every other one in a random order.
  void MakeHoles(int64_t holes, size_t bytes) {
    std::vector<void*> blocks(holes);
    for (void*& block : blocks) {
      block = Allocate(bytes);
      Allocate(bytes);
    }
    std::shuffle(blocks.begin(), blocks.end(), std::mt19937_64(holes));
    for (void* block : blocks) Free(block);
  }

  bfc_stats stats() {
    bfc_stats stats = {.struct_size = sizeof(stats)};
    bfc_get_stats(allocator_, &stats);
    return stats;
  }
  bfc_allocator* get() { return allocator_; }

 private:
  bfc_allocator* const allocator_;
  const CallStream stream_;
};

}  // namespace bfc

#endif  // BFC_BENCH_SUBJECT_H_
