// The adapters, on the host's default allocator. They need only C++17 and the C library.
#include <bfc/buffer.h>
#include <bfc/pmr.h>

#include <cstdio>
#include <vector>

int main() try {
  bfc::PmrResource resource;
  const std::pmr::vector<float> samples(1 << 20, 0.5F, &resource);
  const bfc::Buffer scratch(16 << 20);

  bfc_stats stats = {};
  stats.struct_size = sizeof(stats);
  if (bfc_get_stats(bfc_default_allocator(BFC_HOST), &stats) != 0) return 1;
  std::printf("bfc %s: %zu MiB in use\n", bfc_version(), static_cast<size_t>(stats.bytes_in_use >> 20));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());  // For bfc::BadAlloc, the diagnosis.
  return 1;
}
