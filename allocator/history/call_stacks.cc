#include "allocator/history/call_stacks.h"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <new>
#include <random>

#include "absl/base/thread_annotations.h"
#include "absl/debugging/symbolize.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/fork_guard.h"
#include "allocator/base/mapped_buffer.h"
#include "allocator/base/mutex.h"
#include "allocator/base/text.h"
#include "allocator/history/labels.h"
#include "allocator/history/trace_log.h"

namespace bfc {
namespace {

// Calls absl::Symbolize from one thread at a time. Abseil keeps one cache of open files and symbols, and would build a
// new one, slowly, for each thread that found it taken.
class Symbolizer {
 public:
  static Symbolizer& Get() {
    static auto* const symbolizer = new Symbolizer;
    return *symbolizer;
  }

  bool LookUp(const void* address, char* name, int bytes) ABSL_LOCKS_EXCLUDED(mutex_) {
    if (!HasMemoryForCache()) return false;
    const MutexLock hold(mutex_);
    has_open_files_ = true;
    return absl::Symbolize(address, name, bytes);
  }

 private:
  // Abseil aborts if it cannot map memory for its cache, which is a real risk while a failure is being reported.
  static bool HasMemoryForCache() { return MappedBuffer().Reserve(4 * kMiB); }

  // Makes abseil close its files. Otherwise the child would share their offsets, and the versions of abseil that seek
  // abort when the other process moves one. Abseil has no call for this, but it closes them all when it is asked about
  // an address that is in none of them and is not in its cache.
  void PrepareFork() ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex_) {
    mutex_.lock();
    if (!has_open_files_ || !HasMemoryForCache()) return;
    char name[1];
    absl::Symbolize(reinterpret_cast<const void*>(++unmapped_address_), name, sizeof(name));
    has_open_files_ = false;
  }

  Mutex mutex_;
  bool has_open_files_ ABSL_GUARDED_BY(mutex_) = false;
  uintptr_t unmapped_address_ ABSL_GUARDED_BY(mutex_) = 0;  // A new one for each fork, so that it is not in the cache.
  ForkGuard fork_guard_{[this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { PrepareFork(); },
                        [this](bool /*in_child*/) ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.unlock(); }};
};

// If it were made on first use, a fork while another thread was making it would leave the child waiting for ever.
[[maybe_unused]] const Symbolizer& made_at_load = Symbolizer::Get();

// The calling function's name or, in a stripped file, the file and offset that addr2line needs.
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
  // Sampling is random, because counting bytes could miss the same blocks in every iteration of a loop.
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
    return {};  // The request can still succeed, without a stack.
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
