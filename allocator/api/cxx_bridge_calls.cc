// libbfc_cxx.so's side of the bridge: each public function, as a call into libbfc.so.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "allocator/api/cxx_bridge.h"

namespace bfc {
namespace {

// Programs use TraceOpts through this library. Nothing else in it refers to that message's generated code, so
// without this reference the linker would leave the code out.
[[gnu::used]] constexpr auto kTraceOpts = &proto::TraceOpts::descriptor;

int FirstLineLength(const char* text) { return static_cast<int>(std::strcspn(text, "\n")); }

const Bridge& Table() {
  static const Bridge* const table = [] {
    const char* tag = nullptr;
    const Bridge* const found = bfc_internal_cxx_bridge(&tag);
    const std::string own = BridgeTag();
    if (own == tag) return found;
    // No call can proceed, and many of them cannot return an error. So stop, as the loader does for a missing symbol.
    std::fprintf(stderr,
                 "bfc: libbfc_cxx.so (%.*s) cannot use the libbfc.so that this process has loaded, which is of "
                 "another build (%.*s). Build both, and any Python wheel, from one checkout.\n",
                 FirstLineLength(own.c_str()), own.c_str(), FirstLineLength(tag), tag);
    std::abort();
  }();
  return *table;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
#define BFC_CALL_METHOD(entry, result, name, parameters, arguments) \
  result BfcAllocator::name parameters { return (this->*Table().entry) arguments; }
#define BFC_CALL_FUNCTION(entry, result, name, parameters, arguments) \
  result name parameters { return Table().entry arguments; }

BFC_BRIDGED_METHODS(BFC_CALL_METHOD)
BFC_BRIDGED_FUNCTIONS(BFC_CALL_FUNCTION)
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)

BfcAllocator::~BfcAllocator() { Table().destroy_pool(pool_); }

Label::Label(std::string_view name) : Label(Table().make_label(name)) {}

std::string_view Label::name() const { return (this->*Table().label_name)(); }

ScopedLabel::ScopedLabel(Label label) { Table().open_scope(this, label, nullptr); }

ScopedLabel::ScopedLabel(Label label, uint64_t step) { Table().open_scope(this, label, &step); }

ScopedLabel::ScopedLabel(std::string_view name) { Table().open_text_scope(this, name, nullptr); }

ScopedLabel::ScopedLabel(std::string_view name, uint64_t step) { Table().open_text_scope(this, name, &step); }

ScopedLabel::~ScopedLabel() { Table().close_scope(this); }

}  // namespace bfc
