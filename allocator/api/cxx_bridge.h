// How libbfc_cxx.so reaches the C++ interface inside libbfc.so, which exports only bfc_* names.
//
// The installed C++ library holds no allocator of its own, so that C, C++ and Python in one process
// have the same default pools and labels. It calls through this table. Both sides must come from one
// version of bfc and of abseil, which BridgeTag checks. The table is constant.
#ifndef BFC_ALLOCATOR_API_CXX_BRIDGE_H_
#define BFC_ALLOCATOR_API_CXX_BRIDGE_H_

#include <string>

#include "absl/base/config.h"
#include "allocator/api/serialized.h"
#include "bfc/allocator.h"
#include "bfc/bfc.h"

// Every public function that is not inline has a line here; //tests/adapters:exports_test checks that.
// X(entry, result, name, parameters, arguments)
#define BFC_BRIDGED_METHODS(X)                                                                        \
  X(allocate, absl::StatusOr<void*>, Allocate, (size_t n, AllocateOptions o), (n, o))                 \
  X(deallocate, absl::Status, Deallocate, (void* b), (b))                                             \
  X(allocate_on, absl::StatusOr<void*>, Allocate, (size_t n, Stream s, AllocateOptions o), (n, s, o)) \
  X(deallocate_on, absl::Status, Deallocate, (void* b, Stream s), (b, s))                             \
  X(record_stream, absl::Status, RecordStream, (const void* b, Stream s), (b, s))                     \
  X(keep_stream, absl::Status, KeepStream, (Stream s), (s))                                           \
  X(forget_stream, absl::Status, ForgetStream, (Stream s), (s))                                       \
  X(requested_size, absl::StatusOr<size_t>, RequestedSize, (const void* b) const, (b))                \
  X(allocated_size, absl::StatusOr<size_t>, AllocatedSize, (const void* b) const, (b))                \
  X(allocation_id, absl::StatusOr<uint64_t>, AllocationId, (const void* b) const, (b))                \
  X(get_stats, Stats, GetStats, () const, ())                                                         \
  X(clear_stats, void, ClearStats, (), ())                                                            \
  X(get_history, History, GetHistory, () const, ())                                                   \
  X(trim, absl::StatusOr<size_t>, Trim, (), ())                                                       \
  X(pin_pages, absl::Status, PinPages, (const void* b), (b))                                          \
  X(unpin_pages, absl::Status, UnpinPages, (const void* b), (b))                                      \
  X(grant_peer_access, absl::Status, GrantPeerAccess, (int d), (d))                                   \
  X(dump_memory_map, absl::Status, DumpMemoryMap, (const std::string& p) const, (p))                  \
  X(stop_trace, absl::Status, StopTrace, (const std::string& p), (p))                                 \
  X(validate, absl::Status, Validate, () const, ())                                                   \
  X(name, const std::string&, name, () const, ())                                                     \
  X(growth, Growth, growth, () const, ())

#define BFC_BRIDGED_FUNCTIONS(X)                                                                                     \
  X(create, absl::StatusOr<std::unique_ptr<BfcAllocator>>, BfcAllocator::Create, (const Options& o, Hooks h),        \
    (o, std::move(h)))                                                                                               \
  X(create_from_text, absl::StatusOr<std::unique_ptr<BfcAllocator>>, BfcAllocator::Create,                           \
    (std::string_view o, Hooks h), (o, std::move(h)))                                                                \
  X(get_default, absl::StatusOr<BfcAllocator*>, BfcAllocator::Default, (int d), (d))                                 \
  X(configure_default, absl::Status, BfcAllocator::ConfigureDefault, (int d, const Options& o), (d, o))              \
  X(make_backing, absl::StatusOr<std::shared_ptr<Backing>>, MakeBacking, (const Options& o), (o))                    \
  X(parse_options, absl::StatusOr<Options>, ParseOptions, (std::string_view t, Options o), (t, std::move(o)))        \
  X(parse_bytes, absl::StatusOr<uint64_t>, ParseBytes, (std::string_view t), (t))                                    \
  X(describe_options, std::string, DescribeOptions, (), ())                                                          \
  X(verdict_name, std::string_view, VerdictName, (Verdict v), (v))                                                   \
  X(set_step, void, SetStep, (uint64_t s), (s))                                                                      \
  X(serialize_memory_map, std::string, SerializeMemoryMap, (const Pool& p), (p))                                     \
  X(start_pool_trace, absl::Status, StartPoolTrace, (Pool & p, TraceParts t, double s), (p, t, s))                   \
  X(stop_pool_trace, absl::Status, StopPoolTrace, (Pool & p, absl::FunctionRef<absl::Status(const std::string&)> d), \
    (p, d))

namespace bfc {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists.
#define BFC_METHOD_ENTRY(entry, result, name, parameters, arguments) result(BfcAllocator::* entry) parameters;
#define BFC_FUNCTION_ENTRY(entry, result, name, parameters, arguments) result(*entry) parameters;
// NOLINTEND(bugprone-macro-parentheses)

struct Bridge {
  BFC_BRIDGED_METHODS(BFC_METHOD_ENTRY)
  BFC_BRIDGED_FUNCTIONS(BFC_FUNCTION_ENTRY)

  // Constructors and destructors have no address.
  void (*destroy_pool)(Pool* pool);
  Label (*make_label)(std::string_view name);
  std::string_view (Label::*label_name)() const;
  void (*open_scope)(ScopedLabel* place, Label label, const uint64_t* step);
  void (*open_text_scope)(ScopedLabel* place, std::string_view name, const uint64_t* step);
  void (*close_scope)(ScopedLabel* scope);
};

#define BFC_QUOTE(...) #__VA_ARGS__
#define BFC_QUOTE_VALUE(macro) BFC_QUOTE(macro)

// The first line is for people. The rest tells apart most builds of one version.
inline std::string BridgeTag() {
  std::string tag = "bfc " BFC_VERSION " with abseil " BFC_QUOTE_VALUE(ABSL_OPTION_INLINE_NAMESPACE_NAME) "\n";
  for (const size_t bytes : {sizeof(Options), sizeof(AllocateOptions), sizeof(Hooks), sizeof(Stats)}) {
    tag += std::to_string(bytes) + " ";
  }
  return tag + BFC_BRIDGED_METHODS(BFC_QUOTE) BFC_BRIDGED_FUNCTIONS(BFC_QUOTE);
}

// Gives the table, which is the caller's Bridge only if `*tag` is the caller's BridgeTag.
extern "C" const Bridge* bfc_internal_cxx_bridge(const char** tag);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_API_CXX_BRIDGE_H_
