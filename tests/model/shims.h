// Makes the allocator's own headers, when included after this, run on the model checker unchanged.
//
// Inside namespace bfc, the name `std` finds the namespace below first, and the real one through it.
#ifndef BFC_TESTS_MODEL_SHIMS_H_
#define BFC_TESTS_MODEL_SHIMS_H_

#include <atomic>
#include <cstdint>
#include <optional>

#include "tests/model/checker.h"

namespace bfc::std {

using namespace ::std;  // NOLINT(google-build-using-namespace)

// All zero is a valid one, as in a fresh mapping. The checker holds every later value.
template <typename T>
class atomic {
 public:
  using Site = model::Site;

  constexpr atomic(T initial = T()) : initial_(initial) {}  // NOLINT(google-explicit-constructor)

  T load(memory_order order = memory_order_seq_cst, Site site = Site::Here()) const {
    return (T)model::Load(this, (uint64_t)initial_, order, site);
  }
  void store(T value, memory_order order = memory_order_seq_cst, Site site = Site::Here()) {
    model::Store(this, (uint64_t)initial_, (uint64_t)value, order, site);
  }
  T exchange(T value, memory_order order = memory_order_seq_cst, Site site = Site::Here()) {
    return (T)model::Modify(this, (uint64_t)initial_, [=](uint64_t) { return (uint64_t)value; }, order, site);
  }
  T fetch_add(T more, memory_order order = memory_order_seq_cst, Site site = Site::Here()) {
    return (T)model::Modify(this, (uint64_t)initial_, [=](uint64_t old) { return (T)(old + more); }, order, site);
  }
  T fetch_sub(T less, memory_order order = memory_order_seq_cst, Site site = Site::Here()) {
    return fetch_add(-less, order, site);
  }
  // A failure is always relaxed, which allows the most.
  bool compare_exchange_strong(T& expected, T value, memory_order order,
                               memory_order /*failure*/ = memory_order_relaxed, Site site = Site::Here()) {
    const T wanted = expected;
    const auto change = [=](uint64_t old) { return (T)old == wanted ? optional((uint64_t)value) : nullopt; };
    expected = (T)model::Modify(this, (uint64_t)initial_, change, order, site);
    return expected == wanted;
  }

 private:
  T initial_;
};

namespace this_thread {

template <typename Duration>
void sleep_for(Duration /*nap*/) {
  model::Spin();
}

}  // namespace this_thread
}  // namespace bfc::std

#endif  // BFC_TESTS_MODEL_SHIMS_H_
