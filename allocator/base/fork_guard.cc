#include "allocator/base/fork_guard.h"

#include <pthread.h>

#include <utility>
#include <vector>

#include "allocator/base/spin_lock.h"

namespace bfc {

struct ForkGuard::Registry {
  static Registry& Get() {
    static Registry* const registry = [] {
      auto* made = new Registry;
      pthread_atfork([] { Get().Prepare(); }, [] { Get().Finish(false); }, [] { Get().Finish(true); });
      return made;
    }();
    return *registry;
  }

  void Prepare() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    lock.Acquire();
    for (auto guard = guards.rbegin(); guard != guards.rend(); ++guard) (*guard)->prepare_();
  }

  void Finish(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (ForkGuard* guard : guards) guard->finish_(in_child);
    lock.Release();
  }

  SpinLock lock;
  std::vector<ForkGuard*> guards;
};

ForkGuard::ForkGuard(std::function<void()> prepare, std::function<void(bool)> finish)
    : prepare_(std::move(prepare)), finish_(std::move(finish)) {
  SpinLockHolder hold(Registry::Get().lock);
  Registry::Get().guards.push_back(this);
}

ForkGuard::~ForkGuard() {
  SpinLockHolder hold(Registry::Get().lock);
  std::erase(Registry::Get().guards, this);
}

}  // namespace bfc
