// Runs an object's handlers around every fork, for as long as the object lives. pthread_atfork alone cannot do that,
// since its handlers take no argument and cannot be removed.
//
// The usual handlers take the object's locks before the fork and release them after it, so that the child does not
// inherit a lock whose holder does not exist there.
//
// Thread-safe. The handlers run under a lock that making or destroying a guard also takes. So a handler must do
// neither, and nor may a thread that holds a lock which some handler takes.
#ifndef BFC_ALLOCATOR_BASE_FORK_GUARD_H_
#define BFC_ALLOCATOR_BASE_FORK_GUARD_H_

#include <functional>

namespace bfc {

class ForkGuard {
 public:
  // `prepare` runs before the fork, and `finish` after it in both processes. Newer guards prepare first and finish
  // last, so in the lock order a guard's locks must come before those of older guards.
  ForkGuard(std::function<void()> prepare, std::function<void(bool in_child)> finish);
  ~ForkGuard();

  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

 private:
  struct Registry;

  const std::function<void()> prepare_;
  const std::function<void(bool)> finish_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_FORK_GUARD_H_
