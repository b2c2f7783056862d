// libbfc.so's side of the bridge.
#include <new>

#include "allocator/api/cxx_bridge.h"
#include "allocator/api/default_pool.h"

namespace bfc {

#define BFC_METHOD_ADDRESS(entry, result, name, parameters, arguments) &BfcAllocator::name,
#define BFC_FUNCTION_ADDRESS(entry, result, name, parameters, arguments) &(name),

const Bridge* bfc_internal_cxx_bridge(const char** tag) {
  static constexpr Bridge kBridge = {
      BFC_BRIDGED_METHODS(BFC_METHOD_ADDRESS)      //
      BFC_BRIDGED_FUNCTIONS(BFC_FUNCTION_ADDRESS)  //
      DestroyPool,
      [](std::string_view name) { return Label(name); },
      &Label::name,
      [](ScopedLabel* place, Label label, const uint64_t* step) {
        step != nullptr ? new (place) ScopedLabel(label, *step) : new (place) ScopedLabel(label);
      },
      [](ScopedLabel* place, std::string_view name, const uint64_t* step) {
        step != nullptr ? new (place) ScopedLabel(name, *step) : new (place) ScopedLabel(name);
      },
      [](ScopedLabel* scope) { scope->~ScopedLabel(); },
  };
  static const auto* const own_tag = new std::string(BridgeTag());
  *tag = own_tag->c_str();
  return &kBridge;
}

}  // namespace bfc
