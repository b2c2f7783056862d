// The controls of the null CUDA runtime, which stands in for libcudart.so.13.
//
// Its calls do no work: streams are always idle, and memory is addresses counted against a capacity.
// An allocator that runs on it shows its host time and the memory that it holds, and nothing about a
// GPU. All devices share the one capacity, and all threads the one current device. It is thread-safe.
#ifndef BFC_BENCH_PEERS_NULL_CUDA_H_
#define BFC_BENCH_PEERS_NULL_CUDA_H_

#include <cstdint>

namespace peers::null_cuda {

inline constexpr int kDevices = 2;

// Also lowers the peak to what is held now.
void SetCapacity(uint64_t bytes);
uint64_t HeldBytes();
uint64_t PeakBytes();
// How many requests have not fitted the capacity.
uint64_t Refusals();

}  // namespace peers::null_cuda

#endif  // BFC_BENCH_PEERS_NULL_CUDA_H_
