// The C++ interface. It has the same default allocator and labels as the C code in its process.
#include <bfc/allocator.h>
#include <bfc/bfc.h>

#include <iostream>

int main() {
  const absl::StatusOr<bfc::BfcAllocator*> found = bfc::BfcAllocator::Default(bfc::BfcAllocator::kHost);
  if (!found.ok()) {
    std::cerr << found.status() << "\n";
    return 1;
  }
  bfc::BfcAllocator& allocator = **found;

  const bfc::ScopedLabel label("decoder", /*step=*/7);
  const absl::StatusOr<void*> ours = allocator.Allocate(4096);
  void* const theirs = bfc_allocate(bfc_default_allocator(BFC_HOST), 1024, 0);  // As in some C library.

  const bfc::proto::MemoryDump map = allocator.RecordMemoryMap();
  for (const bfc::proto::MemChunk& chunk : map.chunk()) {
    if (chunk.in_use()) std::cout << chunk.op_name() << ", step " << chunk.step_id() << ": " << chunk.size() << "\n";
  }
  return ours.ok() && allocator.Deallocate(*ours).ok() && allocator.Deallocate(theirs).ok() ? 0 : 1;
}
