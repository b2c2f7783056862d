// What can happen to the process around an allocator: a full disk, a kill, callbacks, a fork and the exit.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "bfc/bfc.h"
#include "tests/fuzz/model_streams.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

// A write past so many bytes of any file fails, after a call to `on_signal`. Returns the earlier limit.
rlim_t LimitFiles(rlim_t bytes, sighandler_t on_signal = SIG_IGN) {
  std::signal(SIGXFSZ, on_signal);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  std::swap(limit.rlim_cur, bytes);
  setrlimit(RLIMIT_FSIZE, &limit);
  return bytes;
}

// The wait status of a child that runs `work`. One that hangs is killed.
int Forked(const std::function<void()>& work) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    work();
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// One call of every kind, but for traces, of which only one can run.
void UseEverything(BfcAllocator& allocator, const std::string& dump_path) {
  static std::atomic<int> serial = 0;
  const ScopedLabel label(++serial % 2 == 0 ? "" : "use " + std::to_string(serial));
  const Stream stream = Stream::FromHandle(1 + serial % 3);
  void* const block = Must(allocator.Allocate(3 * kMiB, stream));
  std::memset(block, 1, 4 * kKiB);
  EXPECT_OK(allocator.RecordStream(block, Stream()));
  EXPECT_FALSE(allocator.Allocate(kTiB).ok());
  EXPECT_OK(allocator.DumpMemoryMap(dump_path));
  EXPECT_OK(allocator.Deallocate(block, stream));
  EXPECT_OK(allocator.Trim().status());
  EXPECT_OK(allocator.Validate());
}

void TraceEverything(BfcAllocator& allocator, const std::string& dump_path) {
  proto::TraceOpts options;
  options.set_use_kernel_profiler(true);
  options.set_duration(1000);
  ASSERT_OK(allocator.StartTrace(options));
  UseEverything(allocator, dump_path);
  EXPECT_GT(Must(allocator.StopTrace()).planes(0).lines_size(), 0);
}

TEST(FullDisk, ADumpOrATraceSaysSoAndTheTraceIsKept) {
  const ScratchDir dir;
  bfc_allocator* const allocator = bfc_create("limit=1MiB,trace_events=16");
  ASSERT_EQ(bfc_start_trace(allocator, nullptr), 0);
  ASSERT_NE(bfc_allocate(allocator, 1000, 0), nullptr);
  const std::string full = dir.path() + "/full.pb";
  ASSERT_EQ(symlink("/dev/full", full.c_str()), 0);
  for (const auto write : {bfc_dump_memory_map, bfc_stop_trace}) {
    EXPECT_EQ(write(allocator, full.c_str()), BFC_ERROR_OTHER);
    EXPECT_THAT(bfc_last_error(), AllOf(HasSubstr("full.pb"), HasSubstr("No space left on device")));
    EXPECT_EQ(write(allocator, (dir.path() + "/room.pb").c_str()), 0);
  }
  bfc_destroy(allocator);
}

TEST(FullDisk, AFailureIsStillExplainedAndLeavesNoPartOfAFile) {
  const ScratchDir dir;
  const auto allocator =
      MakeQuiet("limit=1MiB,trace_events=16,dump_dir=" + dir.path() + ",trace=" + dir.path() + "/t.pb");
  const ScopedLabel label("weights");
  Must(allocator->Allocate(768 * kKiB));
  const rlim_t usual = LimitFiles(64);
  const std::string message = MessageOf(allocator->Allocate(512 * kKiB));
  LimitFiles(usual);
  EXPECT_THAT(message, AllOf(HasSubstr("(full)"), HasSubstr("weights"), HasSubstr("No dump: cannot write")));
  EXPECT_THAT(dir.Files(), IsEmpty());

  EXPECT_THAT(MessageOf(allocator->Allocate(512 * kKiB)), HasSubstr("Dump: "));
  EXPECT_EQ(dir.Files().size(), 2);
}

TEST(Kill, InTheMiddleOfAWriteLeavesTheOldFileAndNoOther) {
  const ScratchDir dir;
  const std::string old = dir.path() + "/old.pb";
  const auto allocator = MakeQuiet("limit=1MiB,trace_events=16,dump_dir=" + dir.path());
  ASSERT_OK(allocator->DumpMemoryMap(old));
  Must(allocator->Allocate(1000));
  for (const std::function<absl::Status()>& write : std::initializer_list<std::function<absl::Status()>>{
           [&] { return allocator->DumpMemoryMap(old); },
           [&] { return allocator->DumpMemoryMap(dir.path() + "/new.pb"); },
           [&] { return allocator->Allocate(kGiB).status(); },
           [&] { return allocator->StartTrace({}).IgnoreError(), allocator->StopTrace(old); }}) {
    const int status = Forked([&] {
      LimitFiles(64, [](int) { raise(SIGKILL); });
      write().IgnoreError();
    });
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;
  }
  EXPECT_EQ(ReadDump(old).stats().num_allocs(), 0);

  // A file system that has no files without names keeps the parts, hidden.
  const int nameless = open(dir.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  std::vector<std::string> files = dir.Files();
  if (nameless < 0) std::erase_if(files, [](const std::string& file) { return file.find("/.bfc-") != file.npos; });
  close(nameless);
  EXPECT_THAT(files, testing::ElementsAre(old));
}

// Hooks in which only callback number `which` is set.
Hooks OneCallback(int which, const std::function<void()>& callback) {
  Hooks hooks;
  if (which == 0) hooks.on_pressure = [=](size_t) { return callback(), false; };
  if (which == 1) hooks.on_out_of_memory = [=](const OutOfMemory&) { callback(); };
  if (which == 2) hooks.on_region_gained = [=](AddressRange) { callback(); };
  if (which == 3) hooks.on_region_released = [=](AddressRange) { callback(); };
  return hooks;
}

TEST(Callback, EachMayCallEverythingAndFork) {
  const ScratchDir dir;
  for (int which = 0; which < 4; ++which) {
    SCOPED_TRACE(which);
    std::unique_ptr<BfcAllocator> allocator;
    int calls = 0;
    allocator = MakeQuiet("limit=64MiB,trace_events=16", OneCallback(which, [&] {
                            if (calls++ != 0) return;
                            TraceEverything(*allocator, dir.path() + "/map.pb");
                            TakeAndFree(*MakeQuiet("limit=1MiB"), 1000);
                            EXPECT_EQ(Forked([&] { UseEverything(*allocator, dir.path() + "/map.pb"); }), 0);
                          }));
    void* const block = Must(allocator->Allocate(40 * kMiB));
    EXPECT_FALSE(allocator->Allocate(40 * kMiB).ok());
    ASSERT_OK(allocator->Deallocate(block));
    Must(allocator->Trim());
    EXPECT_GT(calls, 0);
    EXPECT_OK(allocator->Allocate(64 * kMiB).status());
    allocator.reset();
  }
}

TEST(Callback, OneThatThrowsLosesNoBlock) {
  for (int which = 0; which < 4; ++which) {
    SCOPED_TRACE(which);
    bool throws = false;
    const auto allocator = MakeQuiet("limit=64MiB,growth=regions", OneCallback(which, [&] {
                                       if (std::exchange(throws, false)) throw std::logic_error("the callback's");
                                     }));
    void* const block = Must(allocator->Allocate(8 * kMiB));
    TakeAndFree(*allocator, 32 * kMiB);
    throws = true;
    // The smaller one has to release a region and gain another.
    EXPECT_THROW(allocator->Allocate((which < 2 ? 60 : 48) * kMiB).IgnoreError(), std::logic_error);
    ASSERT_OK(allocator->Deallocate(block));
    EXPECT_OK(allocator->Validate());
    EXPECT_OK(allocator->Allocate(64 * kMiB).status());
  }
}

TEST(Fork, AChildCanDoEverythingWhateverTheOtherThreadsWereDoing) {
#ifdef BFC_SANITIZED
  GTEST_SKIP() << "the sanitizers' own malloc is not safe across a fork";
#endif
  const ScratchDir dir;
  for (const std::string growth : {"fixed", "regions", "paged", "fixed,two_ended=true,debug=true"}) {
    SCOPED_TRACE(growth);
    Hooks hooks = OneCallback(2, [] { std::this_thread::yield(); });
    const auto allocator = MakeQuiet("limit=64MiB,stacks=1MiB,history=16,trace_events=64,growth=" + growth, hooks);
    char* const inherited = static_cast<char*>(Must(allocator->Allocate(8)));
    std::strcpy(inherited, "parent");
    std::vector<std::jthread> threads;
    const auto repeat = [&threads](const std::function<void()>& work) {
      threads.emplace_back([work](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::yield()) work();
      });
    };
    repeat([&] { TakeAndFree(*allocator, 4096); });
    repeat([&] { UseEverything(*allocator, "/dev/null"); });
    repeat([&] { TraceEverything(*allocator, "/dev/null"); });
    repeat([&] { TakeAndFree(*MakeQuiet("limit=1MiB"), 1000); });
    for (int i = 0; i < 6 && !HasFailure(); ++i) {
      EXPECT_EQ(Forked([&] {
                  EXPECT_STREQ(inherited, "parent");
                  std::strcpy(inherited, "child");
                  EXPECT_OK(allocator->Deallocate(inherited));
                  TraceEverything(*allocator, dir.path() + "/map.pb");
                  TakeAndFree(*MakeQuiet("limit=1MiB"), 1000);
                }),
                0);
    }
    EXPECT_STREQ(inherited, "parent");
  }
}

// Two processes that seek in one open file would read each other's parts of it.
TEST(Fork, AChildSharesNoFileOfSymbolsAndStillNamesItsStacks) {
  const auto opens_of_the_program = [] {
    int count = 0;
    for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code ignored;
      if (std::filesystem::equivalent(fd, "/proc/self/exe", ignored)) ++count;
    }
    return count;
  };
  // Each round allocates from a place of its own, so that no name is remembered.
  const auto round = [&](const std::function<void*(BfcAllocator&)>& allocate) {
    const auto allocator = MakeQuiet("limit=1MiB,stacks=1");
    allocate(*allocator);
    EXPECT_THAT(allocator->RecordMemoryMap().chunk(0).op_name(), HasSubstr("AChildSharesNoFile"));
    EXPECT_EQ(Forked([&] { EXPECT_EQ(opens_of_the_program(), 0); }), 0);
  };
  round([](BfcAllocator& allocator) { return Must(allocator.Allocate(1000)); });
  round([](BfcAllocator& allocator) { return Must(allocator.Allocate(2000)); });
  EXPECT_EQ(Forked([&] { round([](BfcAllocator& allocator) { return Must(allocator.Allocate(3000)); }); }), 0);
}

TEST(Limit, AFailureThatLeavesTheProcessNoMemoryIsStillReported) {
#ifdef BFC_SANITIZED
  GTEST_SKIP() << "the sanitizers cannot run under a limit on address space";
#endif
  const auto allocator = MakeQuiet("limit=1GiB,growth=regions,stacks=1");
  Must(allocator->Allocate(1000));
  EXPECT_EQ(Forked([&] {
              const rlimit none = {0, 0};
              setrlimit(RLIMIT_AS, &none);
              // The heap has a little to spare, and nothing can be mapped.
              const absl::Status status = allocator->Allocate(64 * kMiB).status();
              const bool is_named = MessageOf(status).find("(device_refused)") != std::string::npos;
              _exit(absl::IsResourceExhausted(status) && is_named && allocator->Allocate(1000).ok() ? 0 : 1);
            }),
            0);
}

TEST(Destruction, WaitsForAFreeThatAGraphHeldToo) {
  const auto streams = std::make_shared<ModelStreams>();
  auto allocator = MakeQuiet("backing=simulated", {.timeline = streams});
  const Stream captured = Stream::FromHandle(1);
  streams->BeginCapture(captured);
  void* const block = Must(allocator->Allocate(1000, captured));
  streams->EndCapture(captured);
  const Work work = streams->Launch(Stream());
  ASSERT_OK(allocator->Deallocate(block, Stream()));
  streams->DestroyEndedGraphs();
  allocator.reset();
  EXPECT_TRUE((streams->done & work).any());
}

// Made before every other static object of the program, and so destroyed after them all.
struct LastToGo {
  ~LastToGo() {
    if (work) work();
  }
  std::function<void()> work;
};
[[gnu::init_priority(101)]] LastToGo last_to_go;

TEST(Exit, AStaticDestructorMayFreeFailDumpAndDestroy) {
  const ScratchDir dir;
  const std::string options =
      "limit=1MiB,max_logs=0,stacks=1,trace_events=16,dump_dir=" + dir.path() + ",trace=" + dir.path() + "/t.pb";
  const int status = Forked([&] {
    bfc_allocator* const allocator = bfc_create(options.c_str());
    bfc_push_label("weights");
    void* const block = bfc_allocate(allocator, 1000, 0);
    void* const other = bfc_allocate_async(allocator, 1000, 0, block);
    last_to_go.work = [=] {
      bool ok = bfc_free(allocator, block) == 0 && bfc_free_async(allocator, other, block) == 0;
      ok &= bfc_free(allocator, block) == BFC_ERROR_INVALID && std::strstr(bfc_last_error(), "double free") != nullptr;
      ok &= bfc_push_label("late") == 0 && bfc_allocate(allocator, kMiB, 0) != nullptr;
      ok &= bfc_allocate(allocator, 1, 0) == nullptr && std::strstr(bfc_last_error(), "late") != nullptr;
      bfc_destroy(allocator);
      _exit(ok ? 0 : 1);
    };
    std::exit(2);
  });
  EXPECT_EQ(status, 0);
  const std::vector<std::string> files = dir.Files();
  ASSERT_EQ(files.size(), 2);
  EXPECT_EQ(ReadDump(files[0]).chunk(0).op_name(), "late");
  EXPECT_THAT(files[1], testing::EndsWith("/t.pb"));
}

}  // namespace
}  // namespace bfc
