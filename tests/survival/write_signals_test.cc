// A write that the kernel answers with a signal is an error, and the program lives on.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <string>

#include "tests/support/scratch_dir.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class WriteSignals : public testing::Test {
 protected:
  // The child can write no file, so it tells of a failed expectation only by its status.
  static void ExpectToSurvive(const std::function<void()>& work) {
    const auto child = [&] {
      std::signal(SIGXFSZ, SIG_DFL);
      std::signal(SIGPIPE, SIG_DFL);
      const rlimit tiny = {16, 16};
      setrlimit(RLIMIT_FSIZE, &tiny);
      work();
      _exit(HasFailure() ? 1 : 0);
    };
    EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
  }

  const ScratchDir dir_;
  const std::string path_ = dir_.path() + "/file.pb";
};

TEST_F(WriteSignals, AFailureSaysWhyThereIsNoDump) {
  ExpectToSurvive([&] {
    auto pool = MakeQuiet("limit=1MiB,trace_events=16,dump_dir=" + dir_.path() + ",trace=" + path_);
    const absl::Status status = pool->Allocate(kGiB).status();
    EXPECT_TRUE(absl::IsResourceExhausted(status));
    EXPECT_THAT(MessageOf(status), AllOf(HasSubstr("No dump: "), HasSubstr("File too large")));
    pool.reset();
  });
  EXPECT_THAT(dir_.Files(), testing::IsEmpty());
}

TEST_F(WriteSignals, ADumpOrATraceThatWasAskedForIsAnError) {
  ExpectToSurvive([&] {
    const auto pool = MakeQuiet("limit=1MiB,trace_events=16");
    EXPECT_THAT(MessageOf(pool->DumpMemoryMap(path_)), HasSubstr("File too large"));
    EXPECT_OK(pool->StartTrace({}));
    EXPECT_THAT(MessageOf(pool->StopTrace(path_)), HasSubstr("File too large"));

    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    EXPECT_EQ(sigismember(&blocked, SIGXFSZ), 0);
    EXPECT_EQ(std::signal(SIGXFSZ, SIG_DFL), SIG_DFL);
  });
}

TEST_F(WriteSignals, TheLogMayGoToAFullFileOrAClosedPipe) {
  ExpectToSurvive([&] {
    const auto pool = MakeQuiet("limit=1MiB,max_logs=8");
    dup2(open(path_.c_str(), O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
    for (int i = 0; i < 2; ++i) EXPECT_FALSE(pool->Allocate(kGiB).ok());
    int ends[2];
    ASSERT_EQ(pipe(ends), 0);
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    EXPECT_FALSE(pool->Allocate(kGiB).ok());
  });
}

}  // namespace
}  // namespace bfc
