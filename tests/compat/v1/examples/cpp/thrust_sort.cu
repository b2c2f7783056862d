// Thrust, with both its vector and its temporary storage in the current device's default allocator.
#include <bfc/thrust.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <cstdio>

int main() try {
  thrust::device_vector<int, bfc::ThrustAllocator<int>> numbers(1 << 20);
  thrust::sequence(numbers.begin(), numbers.end(), 1 << 20, -1);

  bfc::ThrustAllocator<char> temporary;
  thrust::sort(thrust::device(temporary), numbers.begin(), numbers.end());
  std::printf("the least is %d.\n", static_cast<int>(numbers.front()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
