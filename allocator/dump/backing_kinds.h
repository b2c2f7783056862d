// The table of the built-in backings: the name by which options and dumps know each, and what that name implies.
//
// Code that has to treat backings differently asks here, so that a new backing needs only a row. The table is in this
// layer because a diagnosis has nothing but the name in a dump to go by. It is constant, so any thread may read it.
#ifndef BFC_ALLOCATOR_DUMP_BACKING_KINDS_H_
#define BFC_ALLOCATOR_DUMP_BACKING_KINDS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "bfc/options.h"

namespace bfc {

struct BackingFacts {
  std::string_view name;
  bool is_host_memory = false;
  bool uses_cuda = false;
  // Its pages take up memory only once they are touched, so the size of a pool says little about what it really holds.
  bool is_demand_paged = false;
};

// In the order of BackingKind's values.
inline constexpr std::array kBackingKinds = {
    BackingFacts{.name = "host", .is_host_memory = true, .is_demand_paged = true},
    BackingFacts{.name = "cuda", .uses_cuda = true},
    BackingFacts{.name = "pinned", .is_host_memory = true, .uses_cuda = true},
    BackingFacts{.name = "managed", .uses_cuda = true, .is_demand_paged = true},
    BackingFacts{.name = "simulated"},
};

// A custom backing, or one from a later release, has no name here, and counts as a device's memory.
inline BackingFacts FactsOfBacking(std::string_view name) {
  const auto found = std::ranges::find(kBackingKinds, name, &BackingFacts::name);
  return found != kBackingKinds.end() ? *found : BackingFacts();
}
inline BackingFacts FactsOfBacking(BackingKind kind) {
  const auto index = static_cast<size_t>(kind);
  return index < kBackingKinds.size() ? kBackingKinds[index] : BackingFacts();
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DUMP_BACKING_KINDS_H_
