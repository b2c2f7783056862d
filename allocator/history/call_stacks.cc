#include "allocator/history/call_stacks.h"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <new>
#include <random>

#include "absl/debugging/symbolize.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/fork_guard.h"
#include "allocator/base/mapped_buffer.h"
#include "allocator/base/text.h"
#include "allocator/history/labels.h"
#include "allocator/history/trace_log.h"

namespace bfc {
namespace {

// Abseil has one cache of open files and symbols, and builds a new one for a thread that finds it taken.
class Symbolizer {
 public:
  static Symbolizer& Get() {
    static auto* const symbolizer = new Symbolizer;
    return *symbolizer;
  }

  bool LookUp(const void* address, char* name, int bytes) {
    if (!HasRoom()) return false;
    const std::lock_guard hold(mutex_);
    has_files_ = true;
    return absl::Symbolize(address, name, bytes);
  }

 private:
  // Abseil aborts if it cannot map memory for that cache, and a failure's report may well meet that.
  static bool HasRoom() { return MappedBuffer().Reserve(4 * kMiB); }

  // A child would share the files' offsets, and an abseil that seeks aborts when the other process moves one.
  // It closes them all when asked about an address that is in none, and that it has not been asked about before.
  void PrepareFork() {
    mutex_.lock();
    if (!has_files_ || !HasRoom()) return;
    char name[1];
    absl::Symbolize(reinterpret_cast<const void*>(++unmapped_address_), name, sizeof(name));
    has_files_ = false;
  }

  std::mutex mutex_;
  bool has_files_ = false;
  uintptr_t unmapped_address_ = 0;
  ForkGuard fork_guard_{[this] { PrepareFork(); }, [this](bool /*in_child*/) { mutex_.unlock(); }};
};

// A fork while another thread was making it would leave the child waiting.
[[maybe_unused]] const Symbolizer& made_at_load = Symbolizer::Get();

// The function's name, or for a stripped file what addr2line needs.
std::string Symbolize(const void* return_address) {
  const char* call = static_cast<const char*>(return_address) - 1;
  if (char name[512]; Symbolizer::Get().LookUp(call, name, sizeof(name))) return ValidUtf8(name);
  Dl_info info = {};
  if (dladdr(call, &info) == 0 || info.dli_fname == nullptr) return absl::StrCat("0x", absl::Hex(call));
  const std::string_view path = info.dli_fname;
  return absl::StrCat(ValidUtf8(path.substr(path.rfind('/') + 1)), "+0x",
                      absl::Hex(call - static_cast<const char*>(info.dli_fbase)));
}

}  // namespace

HeldLabel SampleStack(Owner& owner, uint64_t bytes, uint64_t interval, const void* caller) {
  // By chance rather than by count, which would miss the same blocks in every iteration of a loop.
  thread_local std::minstd_rand random(ThreadId());
  if (bytes < interval && std::uniform_int_distribution<uint64_t>(0, interval - 1)(random) >= bytes) return {};

  // Unlike abseil's unwinder, this one needs no frame pointers.
  std::array<void*, 48> frames;
  const auto end = frames.begin() + backtrace(frames.data(), frames.size());
  const auto first = std::find(frames.begin(), end, caller);
  try {
    HeldLabel sampled = LabelWithStack(owner.label, first == end ? CallStack{caller} : CallStack(first, end));
    owner.label = sampled.id();
    return sampled;
  } catch (const std::bad_alloc&) {
    return {};  // No reason to refuse the block.
  }
}

std::string OwnerNamer::Describe(uint32_t label, size_t most_frames, const char* separator) {
  const CallStack stack = LabelStack(label);
  std::string text;
  for (size_t i = 0; i < std::min(stack.size(), most_frames); ++i) {
    const auto [frame, is_new] = frames_.try_emplace(stack[i]);
    if (is_new) frame->second = Symbolize(stack[i]);
    absl::StrAppend(&text, i == 0 ? "" : separator, frame->second);
  }
  return text;
}

std::string_view OwnerNamer::Name(uint32_t label) {
  // The innermost frame alone is often a program's one wrapper around its allocator.
  constexpr size_t kFramesInAName = 3;
  const auto [name, is_new] = names_.try_emplace(label);
  if (is_new) name->second = LabelName(label);
  if (is_new && name->second.empty()) name->second = Describe(label, kFramesInAName, " < ");
  return name->second;
}

std::string_view OwnerNamer::Stack(uint32_t label) {
  const auto [stack, is_new] = stacks_.try_emplace(label);
  if (is_new) stack->second = Describe(label, SIZE_MAX, "\n");
  return stack->second;
}

}  // namespace bfc
