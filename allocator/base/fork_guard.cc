#include "allocator/base/fork_guard.h"

#include <pthread.h>

#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "allocator/base/mutex.h"

namespace bfc {

// Never destroyed, since a process can fork during static destruction.
struct ForkGuard::Registry {
  static Registry& Get() {
    static Registry* const registry = [] {
      auto* made = new Registry;
      pthread_atfork(Prepare, [] { Finish(/*in_child=*/false); }, [] { Finish(/*in_child=*/true); });
      return made;
    }();
    return *registry;
  }

  // The mutex stays locked from Prepare to Finish, which the analysis cannot follow through fork. The child may unlock
  // it, because its one thread is the copy of the thread that locked it.
  static void Prepare() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Registry& registry = Get();
    registry.mutex.lock();
    for (auto guard = registry.guards.rbegin(); guard != registry.guards.rend(); ++guard) (*guard)->prepare_();
  }

  static void Finish(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Registry& registry = Get();
    for (ForkGuard* guard : registry.guards) guard->finish_(in_child);
    registry.mutex.unlock();
  }

  Mutex mutex;
  std::vector<ForkGuard*> guards ABSL_GUARDED_BY(mutex);  // Oldest first.
};

ForkGuard::ForkGuard(std::function<void()> prepare, std::function<void(bool)> finish)
    : prepare_(std::move(prepare)), finish_(std::move(finish)) {
  Registry& registry = Registry::Get();
  const MutexLock hold(registry.mutex);
  registry.guards.push_back(this);
}

ForkGuard::~ForkGuard() {
  Registry& registry = Registry::Get();
  const MutexLock hold(registry.mutex);
  std::erase(registry.guards, this);
}

}  // namespace bfc
