// The C++ library as it is installed: libbfc_cxx.so, over libbfc.so.
#include <dlfcn.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "bfc/allocator.h"
#include "bfc/bfc.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace bfc {
namespace {

TEST(Bridge, LabelsNestAcrossBothLanguages) {
  BfcAllocator& allocator = *BfcAllocator::Default(BfcAllocator::kHost).value();
  const auto allocate_in_c = [] { ASSERT_NE(bfc_allocate(bfc_default_allocator(BFC_HOST), 1, 0), nullptr); };
  bfc_set_step(1);
  ASSERT_EQ(bfc_push_label("c"), 0);
  {
    const Label label("outer");
    EXPECT_EQ(label.name(), "outer");
    const ScopedLabel outer(label);
    {
      const ScopedLabel inner("inner", 2);
      allocate_in_c();
    }
    allocate_in_c();
  }
  ASSERT_TRUE(allocator.Allocate(1).ok());

  std::vector<std::string> owners;
  const proto::MemoryDump map = allocator.RecordMemoryMap();
  for (const proto::MemChunk& chunk : map.chunk()) {
    if (chunk.in_use()) owners.push_back(chunk.op_name() + std::to_string(chunk.step_id()));
  }
  EXPECT_THAT(owners, testing::ElementsAre("inner2", "outer1", "c1"));
}

TEST(Bridge, CarriesHooksErrorsAndTraces) {
  Verdict verdict = Verdict::kUnknown;
  uint64_t released = 0;
  Hooks hooks = {.on_out_of_memory = [&](const OutOfMemory& report) { verdict = report.verdict; },
                 .on_region_released = [&](AddressRange region) { released += region.bytes; }};
  auto allocator = BfcAllocator::Create("growth=fixed,limit=1MiB,dump_dir=,max_logs=0", std::move(hooks)).value();
  ASSERT_TRUE(allocator->StartTrace({}).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(allocator->Allocate(2 << 20).status()));
  EXPECT_EQ(VerdictName(verdict), "too_large");
  EXPECT_THAT(allocator->StopTrace().value().DebugString(), testing::HasSubstr("too_large"));
  allocator.reset();
  EXPECT_EQ(released, 1U << 20);
}

TEST(Bridge, ServesProgramsBuiltWithTheFirstRelease) {
  const auto allocator = BfcAllocator::Create("limit=1MiB,max_logs=0").value();
  // There, Stats had 14 members, of which bytes_limit was the last but one.
  const auto get_stats = reinterpret_cast<std::array<uint64_t, 14> (*)(const BfcAllocator*)>(
      dlsym(RTLD_DEFAULT, "_ZNK3bfc12BfcAllocator8GetStatsEv"));
  ASSERT_NE(get_stats, nullptr);
  EXPECT_EQ(get_stats(allocator.get())[12], 1U << 20);
}

TEST(Bridge, ASecondCopyOfTheLibraryLoadsBesideIt) {
  void* const copy = dlopen("./libbfc.so", RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(copy, nullptr) << dlerror();
  const auto its_default = reinterpret_cast<decltype(&bfc_default_allocator)>(dlsym(copy, "bfc_default_allocator"));
  EXPECT_THAT(its_default(BFC_HOST), testing::AllOf(testing::NotNull(), testing::Ne(bfc_default_allocator(BFC_HOST))));
}

}  // namespace
}  // namespace bfc
