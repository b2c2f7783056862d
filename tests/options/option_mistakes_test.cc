// An option does what it says or is refused by name, in every pool alike.
#include <cstdlib>
#include <filesystem>
#include <string>

#include "bfc/bfc.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// Runs in an empty folder, which is also the home folder, so that a stray file shows.
class OptionMistakes : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::current_path(dir_.path());
    setenv("HOME", dir_.path().c_str(), 1);
  }
  void TearDown() override {
    std::filesystem::current_path(start_);
    unsetenv("BFC_OPTIONS");
  }

  static std::string FailureUnder(const std::string& options) {
    return MessageOf(MakeQuiet("backing=simulated,limit=2MiB,trace_events=16," + options)->Allocate(kGiB));
  }

  const std::filesystem::path start_ = std::filesystem::current_path();
  const ScratchDir dir_;
};

TEST_F(OptionMistakes, AMissingCommaNeverDropsALimit) {
  for (const std::string key : {"dump_dir", "trace", "name"}) {
    for (const char* value :
         {"x limit=1GiB", "x;limit=1GiB", "x; limit = 1GiB", "x\nlimit=1GiB", "x\r\nLIMIT=1024", "x\tlimit=80%",
          "x:limit=1GiB", "x&limit=1GiB", "x+limit=4096", "x --limit=1GiB", "x\xef\xbc\x8climit=1GiB", " limit=1GiB",
          "limit=1GiB", "x limt=1GiB", "x limti=1GiB", "x limit 1GiB", "x limit:80%", "xlimit=1GiB"}) {
      EXPECT_THAT(MessageOf(BfcAllocator::Create(key + "=" + value)),
                  AllOf(HasSubstr("option " + key + " cannot be"), HasSubstr("swallow the option lim")))
          << value;
    }
  }
  EXPECT_THAT(MessageOf(BfcAllocator::Create("name=x growth=fixed")), HasSubstr("swallow the option growth"));
  EXPECT_THAT(MessageOf(BfcAllocator::Create("limit=1GiB dump_dir=x")), HasSubstr("swallow the option dump_dir"));
  setenv("BFC_OPTIONS", "dump_dir=x limit=1GiB", 1);
  EXPECT_EQ(bfc_create(""), nullptr);
  EXPECT_THAT(bfc_last_error(), HasSubstr("BFC_OPTIONS: option dump_dir"));
  EXPECT_THAT(dir_.Files(), IsEmpty());
}

TEST_F(OptionMistakes, TextThatOnlyResemblesOptionsIsKept) {
  for (const std::string text : {"/my dumps", "a;b", "/runs/lr=0.1", "/runs/limit=1GiB", "/runs/batch=8_limit=1GiB/x",
                                 "run lr=0.1", "device=0", "pool(device=0)", "rate limit 5", "limit", "./off", "a~"}) {
    EXPECT_EQ(Must(ParseOptions("dump_dir=" + text)).dump_dir, text);
    EXPECT_EQ(Must(ParseOptions("name=" + text)).name, text);
  }
  EXPECT_EQ(MakeQuiet("name=off")->name(), "off");
}

TEST_F(OptionMistakes, OffMeansOffEvenOverTheVariable) {
  setenv("BFC_OPTIONS", "trace=logs,dump_dir=dumps", 1);
  for (const char* word : {"off", "false", "0", "no", "None", "OFF", "null", "disable", ""}) {
    EXPECT_THAT(FailureUnder(std::string("trace=") + word + ",dump_dir=" + word), Not(HasSubstr("Dump")));
  }
  EXPECT_OK(BfcAllocator::Create(Options{.trace = "off"}).status());
  EXPECT_THAT(dir_.Files(), IsEmpty());
}

TEST_F(OptionMistakes, WhatIsNoPathIsRefusedByName) {
  for (const std::string key : {"dump_dir", "trace"}) {
    for (const char* value : {"on", "True", "1", "yes", "$HOME/x", "\"x\"", "~nobody/x"}) {
      EXPECT_THAT(MessageOf(BfcAllocator::Create(key + "=" + value)), HasSubstr("option " + key + " cannot be"));
    }
  }
  EXPECT_THAT(MessageOf(BfcAllocator::Create("trace=/dev/null/a/t.pb")), HasSubstr("option trace"));
  unsetenv("HOME");
  EXPECT_THAT(MessageOf(BfcAllocator::Create("dump_dir=~/x")), AllOf(HasSubstr("dump_dir"), HasSubstr("HOME")));
  EXPECT_THAT(dir_.Files(), IsEmpty());
}

TEST_F(OptionMistakes, MissingFoldersAreMadeWithTheirParents) {
  EXPECT_THAT(FailureUnder("dump_dir=a/b/c"), HasSubstr("Dump: a/b/c/"));
  EXPECT_THAT(FailureUnder("dump_dir=~/home/dumps,trace=~/t.pb"), HasSubstr("Dump: " + dir_.path() + "/home/dumps/"));
  EXPECT_THAT(FailureUnder("dump_dir=new/run,trace=new/run/t.pb"), HasSubstr("Dump: new/run/"));
  EXPECT_TRUE(std::filesystem::exists("t.pb"));
  EXPECT_TRUE(std::filesystem::exists("new/run/t.pb"));
  EXPECT_FALSE(std::filesystem::exists("~"));
}

TEST_F(OptionMistakes, ADefaultPoolRanksItsOptionsAsAnyOther) {
  int device = 0;
  for (const std::string variable : {"growth=paged", "growth=regions,two_ended=false", "two_ended=true", "limit=8MiB",
                                     "two_ended=true,growth=paged", "headroom=10%,page=4MiB"}) {
    setenv("BFC_OPTIONS", ("backing=simulated,capacity=1GiB," + variable).c_str(), 1);
    for (const char* program : {"", "two_ended=true", "two_ended=false", "growth=regions", "limit=50%"}) {
      SCOPED_TRACE(variable + " under " + program);
      const auto made = BfcAllocator::Create(program);
      ASSERT_EQ(bfc_configure_default_allocator(++device, program), 0);
      const absl::StatusOr<BfcAllocator*> shared = BfcAllocator::Default(device);
      ASSERT_EQ(shared.ok(), made.ok()) << shared.status();
      if (!made.ok()) continue;
      EXPECT_EQ((*shared)->growth(), (*made)->growth());
      EXPECT_EQ((*shared)->GetStats().bytes_limit, (*made)->GetStats().bytes_limit);
    }
  }
}

}  // namespace
}  // namespace bfc
