#include "tests/survival/failing_host.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

namespace bfc {
namespace {

constinit thread_local Fault* current = nullptr;

bool Fails() {
  if (current == nullptr || !current->Strikes()) return false;
  errno = ENOMEM;
  return true;
}

}  // namespace

FailingHost::FailingHost(Fault* fault) : outer_(std::exchange(current, fault)) {}

FailingHost::~FailingHost() { current = outer_; }

}  // namespace bfc

extern "C" {

void* __real_mmap(void* address, size_t bytes, int protection, int flags, int fd, off_t offset);
void* __wrap_mmap(void* address, size_t bytes, int protection, int flags, int fd, off_t offset) {
  return bfc::Fails() ? MAP_FAILED : __real_mmap(address, bytes, protection, flags, fd, offset);
}

void* __real_mremap(void* address, size_t old_bytes, size_t bytes, int flags);
void* __wrap_mremap(void* address, size_t old_bytes, size_t bytes, int flags) {
  return bfc::Fails() ? MAP_FAILED : __real_mremap(address, old_bytes, bytes, flags);
}

int __real_mprotect(void* address, size_t bytes, int protection);
int __wrap_mprotect(void* address, size_t bytes, int protection) {
  return bfc::Fails() ? -1 : __real_mprotect(address, bytes, protection);
}

}  // extern "C"

#ifdef BFC_SANITIZED

void* operator new(size_t bytes) {
  if (void* memory = bfc::Fails() ? nullptr : std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return bfc::Fails() ? nullptr : std::malloc(bytes);
}
void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

#else

extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) { return bfc::Fails() ? nullptr : __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return bfc::Fails() ? nullptr : __libc_calloc(count, bytes); }
void* realloc(void* memory, size_t bytes) { return bfc::Fails() ? nullptr : __libc_realloc(memory, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) {
  return bfc::Fails() ? nullptr : __libc_memalign(alignment, bytes);
}

}  // extern "C"

#endif
