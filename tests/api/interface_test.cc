// Options, and the C ABI.
#include <cstdlib>
#include <new>
#include <stdexcept>
#include <thread>

#include "bfc/bfc.h"
#include "bfc/counter_timeline.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/test_util.h"

#ifndef BFC_SANITIZED  // The sanitizers have an operator new of their own.
namespace {
thread_local uint64_t news = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++news;
  if (void* memory = std::malloc(bytes + 1)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace bfc {
namespace {

using testing::AllOf;
using testing::HasSubstr;

using Handle = std::unique_ptr<bfc_allocator, decltype(&bfc_destroy)>;

Handle Create(const std::string& options, const bfc_hooks* hooks = nullptr) {
  return {bfc_create_with_hooks(("dump_dir=,max_logs=0," + options).c_str(), hooks), bfc_destroy};
}

TEST(Options, SizesReadAsPeopleTypeThem) {
  for (const char* text :
       {"1.5GiB", "1.5G", "1.5 gb", " 1536 MB ", "1536Mi", "1610612736", "1610612736 B", "1.610612736e9"}) {
    EXPECT_EQ(Must(ParseBytes(text)), 1536 * kMiB) << text;
  }
  EXPECT_EQ(Must(ParseBytes("18446744073709551615")), UINT64_MAX);
  for (const char* text :
       {"", "GiB", "-1", "0.8", "1.5.5G", "8 gigs", "1iB", "0x10", "nan", "inf", "1e30", "99999999P", "1 2"}) {
    EXPECT_THAT(MessageOf(ParseBytes(text)), HasSubstr("is not a size")) << text;
  }
  EXPECT_EQ(MakeQuiet("backing=simulated,capacity=10GiB,limit=80%")->GetStats().bytes_limit, 8 * kGiB);
  EXPECT_EQ(MakeQuiet("backing=simulated,capacity=10GiB,headroom=10%")->GetStats().bytes_limit, 9 * kGiB);
}

TEST(Options, SpacesCaseAndRepeatsAreForgiven) {
  const Options options = Must(ParseOptions(" Backing = CUDA ,, retry=1.5 s, device=1,device=2, dump_dir= ,"));
  EXPECT_EQ(options.backing, BackingKind::kCuda);
  EXPECT_EQ(options.retry, std::chrono::milliseconds(1500));
  EXPECT_EQ(options.device, 2);
  EXPECT_EQ(options.dump_dir, "");
}

TEST(Options, AnErrorNamesTheKeyAndWhatIsValid) {
  const std::pair<const char*, const char*> cases[] = {
      {"limt=1G",
       "unknown option \"limt\"; options are key=value,key=value with the keys backing, device, name, limit"},
      {"growth=big", "option growth cannot be \"big\"; it takes fixed, regions or paged"},
      {"limit", "option limit needs \"=\""},
      {"limit=0", "option limit cannot be \"0\""},
      {"limit=120%", "option limit cannot be"},
      {"limit=nan%", "option limit cannot be"},
      {"retry=5", "with its unit"},
      {"retry=-1s", "option retry cannot be"},
      {"device=-1", "option device cannot be"},
      {"history=1e9", "option history cannot be"},
      {"page=3MiB", "a power of two"},
      {"capacity=1GiB", "is for backing=simulated"},
      {"backing=simulated,growth=paged,limit=1MiB", "at least one page of 2 MiB"},
      {"backing=simulated,headroom=100%", "leave the pool none"},
  };
  for (const auto& [options, message] : cases)
    EXPECT_THAT(MessageOf(BfcAllocator::Create(options)), HasSubstr(message));
  EXPECT_THAT(MessageOf(BfcAllocator::Create(Options{.limit = 5})), HasSubstr("option limit is out of range"));
}

TEST(Options, TheEnvironmentFillsWhatTheProgramLeavesOut) {
  setenv("BFC_OPTIONS", "limit=8MiB,name=outside", 1);
  const auto allocator = MakeQuiet("name=inside");
  EXPECT_EQ(allocator->name(), "inside");
  EXPECT_EQ(allocator->GetStats().bytes_limit, 8 * kMiB);
  setenv("BFC_OPTIONS", "nonsense", 1);
  EXPECT_THAT(MessageOf(BfcAllocator::Create("")), HasSubstr("BFC_OPTIONS: unknown option"));
  EXPECT_OK(BfcAllocator::Create(Options{.use_environment = false}).status());
  unsetenv("BFC_OPTIONS");
}

TEST(CAbi, AllocatesLabelsDumpsAndTrims) {
  const ScratchDir dir;
  const Handle allocator = Create("limit=64MiB");
  ASSERT_EQ(bfc_push_label("outer"), 0);
  ASSERT_EQ(bfc_push_label("inner"), 0);
  ASSERT_EQ(bfc_pop_label(), 0);
  bfc_set_step(9);
  void* block = bfc_allocate(allocator.get(), 1000, 4096);
  bfc_set_step(0);
  ASSERT_EQ(bfc_pop_label(), 0);
  EXPECT_EQ(bfc_pop_label(), BFC_ERROR_INVALID);

  ASSERT_NE(block, nullptr);
  static_cast<char*>(block)[999] = 1;
  EXPECT_EQ(bfc_requested_size(allocator.get(), block), 1000);
  EXPECT_EQ(bfc_allocated_size(allocator.get(), block), 1024);
  EXPECT_EQ(bfc_allocation_id(allocator.get(), block), 1);
  ASSERT_EQ(bfc_dump_memory_map(allocator.get(), (dir.path() + "/map.pb").c_str()), 0);
  const proto::MemChunk chunk = ReadDump(dir.path() + "/map.pb").chunk(0);
  EXPECT_EQ(chunk.op_name(), "outer");
  EXPECT_EQ(chunk.step_id(), 9);

  void* const stream = PointerTo(0x10);
  EXPECT_EQ(bfc_record_stream(allocator.get(), block, PointerTo(0x20)), 0);
  EXPECT_EQ(bfc_free_async(allocator.get(), block, stream), 0);
  EXPECT_NE(bfc_allocate_async(allocator.get(), 1000, 0, stream), block);
  bfc_stats stats = {.struct_size = offsetof(bfc_stats, pool_bytes), .pool_bytes = 77};
  ASSERT_EQ(bfc_get_stats(allocator.get(), &stats), 0);
  EXPECT_EQ(stats.pending_bytes, 1024);
  EXPECT_EQ(stats.pool_bytes, 77);
  EXPECT_EQ(bfc_free(allocator.get(), bfc_allocate(allocator.get(), 32 * kMiB, 0)), 0);
  EXPECT_EQ(bfc_trim(allocator.get()), 32 * kMiB);
}

TEST(CAbi, ErrorsBelongToTheirThread) {
  EXPECT_EQ(bfc_create("growth=sideways"), nullptr);
  EXPECT_THAT(bfc_last_error(), HasSubstr("sideways"));
  std::thread([] {
    EXPECT_STREQ(bfc_last_error(), "");
    const Handle allocator = Create("limit=1MiB");
    EXPECT_EQ(bfc_allocate(allocator.get(), 0, 256), nullptr);
    EXPECT_EQ(bfc_free(allocator.get(), nullptr), 0);
    EXPECT_EQ(bfc_last_error_code(), 0);
    EXPECT_EQ(bfc_allocate(allocator.get(), 2 * kMiB, 256), nullptr);
    EXPECT_EQ(bfc_last_error_code(), BFC_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ(bfc_free(allocator.get(), PointerTo(256)), BFC_ERROR_INVALID);
    EXPECT_EQ(bfc_dump_memory_map(allocator.get(), nullptr), BFC_ERROR_INVALID);
    EXPECT_EQ(bfc_dump_memory_map(allocator.get(), "/dev/full"), BFC_ERROR_OTHER);
    EXPECT_EQ(bfc_allocate(nullptr, 1, 1), nullptr);
    EXPECT_STREQ(bfc_last_error(), "the allocator is NULL");
  }).join();
  EXPECT_THAT(bfc_last_error(), HasSubstr("sideways"));
}

TEST(CAbi, TakesABackingAndKeepsExceptionsInside) {
  int regions = 0;
  const bfc_hooks hooks = {
      .struct_size = sizeof(hooks),
      .user = &regions,
      .acquire =
          [](void* user, size_t bytes) {
            ++*static_cast<int*>(user);
            return std::aligned_alloc(256, bytes);
          },
      .release =
          [](void* user, void* region, size_t) {
            --*static_cast<int*>(user);
            std::free(region);
          },
      .on_out_of_memory = [](void*, size_t, const char* verdict, const char*,
                             const char*) { throw std::runtime_error(verdict); },
      .on_region_released = [](void*, void*, size_t) { throw std::runtime_error("released"); },
  };
  EXPECT_EQ(Create("", &hooks), nullptr);
  EXPECT_THAT(bfc_last_error(), HasSubstr("needs a limit"));
  Handle allocator = Create("limit=8MiB", &hooks);
  EXPECT_NE(bfc_allocate(allocator.get(), 100, 0), nullptr);
  EXPECT_EQ(regions, 1);
  EXPECT_EQ(bfc_allocate(allocator.get(), kGiB, 0), nullptr);
  EXPECT_STREQ(bfc_last_error(), "too_large");
  EXPECT_EQ(bfc_allocate_async(allocator.get(), 100, 0, nullptr), nullptr);
  EXPECT_THAT(bfc_last_error(), AllOf(HasSubstr("no streams"), HasSubstr("Timeline")));
  allocator.reset();
  EXPECT_EQ(regions, 0);
}

#ifndef BFC_SANITIZED
TEST(CAbi, TheSteadyStateTakesNothingFromTheHeap) {
  const Handle allocator = Create("backing=simulated");
  void* const stream = PointerTo(0x10);
  std::vector<void*> blocks(500);
  const auto run = [&](bool on_stream) {
    for (size_t i = 0; i < blocks.size(); ++i) {
      const size_t bytes = 1 + i * 7919 % 100'000;
      blocks[i] = on_stream ? bfc_allocate_async(allocator.get(), bytes, 256, stream)
                            : bfc_allocate(allocator.get(), bytes, i % 8 == 0 ? 4096 : 256);
    }
    for (size_t i = 0; i < blocks.size(); ++i) {
      void* block = blocks[i * 7 % blocks.size()];
      EXPECT_EQ(on_stream ? bfc_free_async(allocator.get(), block, stream) : bfc_free(allocator.get(), block), 0);
    }
  };
  for (const bool on_stream : {false, true}) {
    run(on_stream);
    const uint64_t before = news;
    run(on_stream);
    EXPECT_EQ(news, before);
  }
}
#endif

TEST(Hooks, TheTimelineIsDestroyedBeforeTheBacking) {
  Hooks hooks = {.backing = Must(MakeBacking({.backing = BackingKind::kSimulated}))};
  const std::weak_ptr<Backing> backing = hooks.backing;
  bool had_backing = false;
  hooks.timeline.reset(new CounterTimeline([] { return 0; }, [] { return 0; }), [&](Timeline* timeline) {
    had_backing = !backing.expired();
    delete timeline;
  });
  MakeQuiet("limit=1MiB", std::move(hooks)).reset();
  EXPECT_TRUE(had_backing);
  EXPECT_TRUE(backing.expired());
}

}  // namespace
}  // namespace bfc
