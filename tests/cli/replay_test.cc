// `bfc replay`, the search behind --find-limit, and the conduct that every command shares.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <random>
#include <set>

#include "bfc/allocator.h"
#include "tests/cli/command_test.h"
#include "tools/cli/replay/find_limit.h"

namespace bfc {
namespace {

using ReplayTest = CommandTest;

TEST_F(ReplayTest, ReportsPeaksAndNullsWhatDoesNotApply) {
  Write("t.csv", Trace().Alloc(0, 1000).Alloc(1, 0).Alloc(2, 300).Free(1).Free(0).Alloc(3, 1).csv());
  const Json json = BfcJson("replay t.csv");
  EXPECT_EQ(json.at("events"), 6);
  EXPECT_EQ(json.at("peak_bytes_in_use"), 1024 + 512);
  EXPECT_EQ(json.at("trace_peak_requested_bytes"), 1300);
  EXPECT_GE(json.at("peak_pool_bytes"), 1024 + 512);
  EXPECT_GE(json.at("backing_calls"), 1);
  for (const char* key : {"oom", "min_limit_bytes", "limit_bytes", "dump"}) EXPECT_EQ(json.at(key), nullptr) << key;
}

TEST_F(ReplayTest, AFailureGivesItsEventAndOneDumpWithItsLabels) {
  Write("t.csv", Trace().Alloc(0, 0).Alloc(1, MiB(6), "old").Step(7).Alloc(2, MiB(4) - 1, "new").Free(1).csv());
  const Json json = BfcJson("replay t.csv --options limit=8MiB --dump oom.pb", 3, "TF_BFC_MEMORY_DUMP=tmp/tf");
  EXPECT_EQ(json.at("events"), 4);
  EXPECT_EQ(json.at("oom").at("event"), 2);
  EXPECT_EQ(json.at("oom").at("request_bytes"), MiB(4));
  EXPECT_EQ(json.at("oom").at("verdict"), "full");
  EXPECT_TRUE(std::filesystem::is_empty(Path("tmp")));

  EXPECT_THAT(Bfc("explain oom.pb").out,
              HasSubstr("(full): simulated_bfc cannot allocate 4 MiB for \"new\" at step 7"));
  EXPECT_EQ(Explained("oom.pb").at("owners").at(0).at("name"), "old");
}

TEST_F(ReplayTest, PrintsTheDiagnosisOnceAndTheDumpsPath) {
  Write("t.csv", SplitPoolTrace());
  const Finished run = Bfc("replay t.csv --options backing=host,limit=600MiB --dump oom.pb");
  EXPECT_EQ(run.status, 3);
  EXPECT_EQ(run.err, "");
  EXPECT_THAT(run.out, HasSubstr("out of memory (too_large)"));
  EXPECT_THAT(run.out, HasSubstr("oom.pb"));
}

TEST_F(ReplayTest, DumpsTheEndIfNothingFails) {
  Write("t.csv", SplitPoolTrace());
  EXPECT_EQ(BfcJson("replay - --dump end.pb <t.csv").at("dump"), "end.pb");
  const Json dump = Explained("end.pb");
  EXPECT_EQ(dump.at("verdict"), "no_failure");
  EXPECT_EQ(dump.at("bytes_in_use"), MiB(768) + 256);
}

TEST_F(ReplayTest, TheFlagBeatsTheVariableKeyByKey) {
  Write("t.csv", SplitPoolTrace());
  const Json json =
      BfcJson("replay t.csv --options limit=1GiB", 3, "BFC_OPTIONS=limit=4GiB,growth=fixed,dump_dir=kept");
  EXPECT_EQ(json.at("limit_bytes"), MiB(1024));
  EXPECT_EQ(json.at("oom").at("verdict"), "fragmented");
  EXPECT_FALSE(std::filesystem::is_empty(Path("kept")));
  EXPECT_THAT(Bfc("replay t.csv", "BFC_OPTIONS=colour=red").err, HasSubstr("BFC_OPTIONS"));
}

TEST_F(ReplayTest, TheFlagBeatsTheVariablesKeysThatContradictIt) {
  Write("t.csv", Trace().Alloc(0, MiB(4)).csv());
  EXPECT_EQ(BfcJson("replay t.csv --options two_ended=true,limit=8MiB", 0, "BFC_OPTIONS=growth=paged").at("growth"),
            "fixed");
  EXPECT_EQ(BfcJson("replay t.csv --options two_ended=true --find-limit").at("min_limit_bytes"), MiB(4));
  EXPECT_EQ(Bfc("replay t.csv --options backing=host", "BFC_OPTIONS=backing=simulated,capacity=1MiB").status, 0);
  ExpectRefusal("replay t.csv --options two_ended=true,growth=paged", "growth=fixed");
  EXPECT_EQ(Bfc("replay t.csv --options growth=paged", "BFC_OPTIONS=two_ended=true").status, 2);
}

TEST_F(ReplayTest, EachCallIsMadeOnItsStreamOrWithNone) {
  const auto pending = [&](const std::string& csv) {
    Write("t.csv", csv);
    BfcJson("replay t.csv --dump end.pb");
    return Explained("end.pb").at("pending_bytes");
  };
  EXPECT_EQ(pending(Trace().Alloc(0, MiB(4), "", 5).Alloc(1, MiB(2), "", 9).Free(0, 5).csv()), MiB(4));
  EXPECT_EQ(pending(Trace().Alloc(0, MiB(4)).Alloc(1, MiB(2)).Free(0).csv()), MiB(4));
  EXPECT_EQ(pending("action,id,bytes\nalloc,0,4096\nfree,0,\n"), 0);
  EXPECT_EQ(pending("action,id,bytes,stream\nalloc,0,4096,0\nalloc,1,512,0\nfree,0,,\nfree,1,,0\n"), 512);

  Write("reuse.csv", Trace().Alloc(0, MiB(6), "", 5).Free(0, 5).Alloc(1, MiB(8), "", 9).csv());
  EXPECT_EQ(BfcJson("replay reuse.csv --find-limit").at("min_limit_bytes"), MiB(8));
}

TEST_F(ReplayTest, AnyNumberOfStreamsStayApart) {
  Trace trace;
  for (int i = 0; i < 1000; ++i) trace.Alloc(i, MiB(2), "", i);
  for (int i = 0; i < 1000; ++i) trace.Free(i, i);
  Write("t.csv", trace.csv());
  EXPECT_EQ(BfcJson("replay t.csv --dump end.pb").at("caveats"), Json::array());
  EXPECT_EQ(Explained("end.pb").at("pending_bytes"), MiB(2000));
}

TEST_F(ReplayTest, CountsPageMovesAndNamesALimitThatNeedsNone) {
  Write("t.csv", PageMoveTrace());
  const Json tight = BfcJson("replay t.csv --options limit=110MiB");
  EXPECT_EQ(tight.at("page_moves"), 11);
  EXPECT_EQ(tight.at("no_move_limit_bytes"), MiB(132));
  const Json roomy = BfcJson("replay t.csv --options limit=132MiB");
  EXPECT_EQ(roomy.at("page_moves"), 0);
  EXPECT_EQ(roomy.at("no_move_limit_bytes"), nullptr);
  EXPECT_THAT(Bfc("replay t.csv --find-limit").out,
              testing::AllOf(HasSubstr("16 page moves"), HasSubstr("passes: limit=100MiB"),
                             HasSubstr("no page moves: limit=132MiB")));
  EXPECT_EQ(BfcJson("replay t.csv --find-limit --options limit=1GiB").at("no_move_limit_bytes"), MiB(132));
  EXPECT_THAT(Bfc("replay t.csv --options capacity=110MiB").out, HasSubstr("No limit that the device allows"));
}

TEST_F(ReplayTest, TheFoundLimitsHoldForTheSameCallsThroughTheLibrary) {
  // Each call replaces the block in one of a few slots.
  std::mt19937 random(1);
  std::vector<std::pair<int, uint64_t>> calls(600);
  Trace trace;
  std::set<int> used;
  for (auto& [slot, bytes] : calls) {
    slot = random() % 24;
    bytes = 1 + random() % (MiB(24) >> random() % 4 * 4);
    if (!used.insert(slot).second) trace.Free(slot);
    trace.Alloc(slot, bytes);
  }
  Write("t.csv", trace.csv());
  const auto run = [&](const std::string& options, const Json& limit) {
    const auto allocator = BfcAllocator::Create(options + ",max_logs=0,dump_dir=,limit=" + limit.dump()).value();
    std::array<void*, 24> blocks = {};
    for (const auto& [slot, bytes] : calls) {
      EXPECT_TRUE(allocator->Deallocate(blocks[slot], Stream()).ok());
      blocks[slot] = allocator->Allocate(bytes, Stream()).value_or(nullptr);
    }
    return allocator->GetStats();
  };
  for (const std::string options :
       {"backing=simulated", "backing=simulated,page=16MiB", "backing=simulated,growth=regions", "backing=host"}) {
    SCOPED_TRACE(options);
    const Json json = BfcJson("replay t.csv --find-limit --options " + options);
    const Stats tight = run(options, json.at("min_limit_bytes"));
    EXPECT_EQ(tight.num_failures, 0);
    EXPECT_EQ(json.at("page_moves"), tight.num_page_moves);
    const Stats roomy = run(options, json.at("no_move_limit_bytes"));
    EXPECT_EQ(roomy.num_failures + roomy.num_page_moves, 0);
  }
}

TEST_F(ReplayTest, StartsFromLiveMemoryAndSkipsARecordedFailureUnlessAsked) {
  Write("rmm.csv", kRmmLog);
  const Json json = BfcJson("replay rmm.csv");
  EXPECT_EQ(json.at("events"), 3);
  EXPECT_EQ(json.at("peak_bytes_in_use"), MiB(6));
  EXPECT_EQ(BfcJson("replay rmm.csv --include-failure").at("peak_bytes_in_use"), MiB(13));

  const Json first = BfcJson("replay rmm.csv --options limit=4MiB", 3).at("oom");
  EXPECT_EQ(first.at("event"), 0);
  EXPECT_EQ(first.at("before_recording"), false);
  EXPECT_EQ(BfcJson("replay rmm.csv --options limit=1MiB", 3).at("oom").at("before_recording"), true);
}

TEST_F(ReplayTest, TheFoundLimitPassesAndTheStepBelowFails) {
  Write("t.csv", SplitPoolTrace());
  for (const auto& [growth, limit] : {std::pair("paged", MiB(770)), std::pair("fixed", MiB(1281))}) {
    const std::string command = absl::StrCat("replay t.csv --options growth=", growth);
    const Json json = BfcJson(command + " --find-limit");
    EXPECT_EQ(json.at("min_limit_bytes"), limit);
    EXPECT_EQ(json.at("limit_search").at("exhaustive"), true);
    const uint64_t step = json.at("limit_search").at("resolution_bytes");
    EXPECT_EQ(Bfc(absl::StrCat(command, ",limit=", limit)).status, 0);
    EXPECT_EQ(Bfc(absl::StrCat(command, ",limit=", limit - step)).status, 3);
  }
}

TEST_F(ReplayTest, FindsALimitUnderOnePageAndNoneOnTooSmallADevice) {
  Write("small.csv", Trace().Alloc(0, 1000).csv());
  EXPECT_EQ(BfcJson("replay small.csv --find-limit").at("min_limit_bytes"), 1024);
  Write("t.csv", SplitPoolTrace());
  EXPECT_EQ(BfcJson("replay t.csv --find-limit --options growth=fixed,capacity=1GiB", 3).at("min_limit_bytes"),
            nullptr);
}

FoundLimit Search(uint64_t max_scan, const std::set<uint64_t>& islands, uint64_t always_from) {
  return *SearchLimits({.lowest = 1001, .highest = 100'000, .resolution = 4, .max_scan = max_scan},
                       [&](uint64_t limit) -> absl::StatusOr<bool> {
                         EXPECT_TRUE(limit >= 1001 && limit <= 100'000 && limit % 4 == 0) << limit;
                         return limit >= always_from || islands.contains(limit);
                       });
}

TEST(SearchLimitsTest, FindsALonePassBelowWhatBisectionGives) {
  for (uint64_t island = 1004; island < 1400; island += 4) {
    const FoundLimit found = Search(1000, {island}, 1400);
    EXPECT_EQ(found.bytes, island);
    EXPECT_TRUE(found.exhaustive);
  }
}

TEST(SearchLimitsTest, SaysSoWhenItSamples) {
  const FoundLimit found = Search(10, {}, 50'001);
  EXPECT_EQ(found.bytes, 50'004);
  EXPECT_FALSE(found.exhaustive);
  EXPECT_LT(found.replays, 50);
  EXPECT_EQ(Search(10, {}, 100'001).bytes, std::nullopt);
}

using ConductTest = CommandTest;

TEST_F(ConductTest, HelpHasExamples) {
  for (const char* command : {"", "replay", "explain", "diff", "report", "convert"}) {
    const Finished run = Bfc(absl::StrCat(command, " --help"));
    EXPECT_EQ(run.status, 0);
    EXPECT_THAT(run.out, HasSubstr(absl::StrCat("Examples:\n  bfc ", command)));
  }
  EXPECT_THAT(Bfc("--version").out, testing::MatchesRegex("bfc [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST_F(ConductTest, BadUsageOrInputIsStatusTwoWithTheCause) {
  Write("t.csv", SplitPoolTrace());
  Write("bad.csv", Trace().Alloc(0, 1).Free(1).csv());
  Bfc("replay t.csv --dump end.pb");
  ExpectRefusal("", "give a command");
  ExpectRefusal("explian t.csv", "explian");
  ExpectRefusal("replay", "TRACE");
  ExpectRefusal("replay absent.csv", "absent.csv");
  ExpectRefusal("replay bad.csv", "line 3");
  ExpectRefusal("replay end.pb", "no history");
  ExpectRefusal("replay t.csv --options limt=1G", "limt");
  ExpectRefusal("replay t.csv --select 1", "matches nothing");
  ExpectRefusal("explain t.csv --limit lots", "lots");
  ExpectRefusal("explain t.csv --top -1", "--top");
  ExpectRefusal("explain t.csv --owner pin", "--chunks");
}

TEST_F(ConductTest, OutputThatCannotBeWrittenIsStatusTwo) {
  Write("t.csv", SplitPoolTrace());
  ExpectRefusal("explain t.csv >/dev/full", "standard output");
  ExpectRefusal("replay t.csv --options limit=1MiB --dump absent/oom.pb", "absent/oom.pb");
  ExpectRefusal("report t.csv -o absent/page.html", "absent/page.html");
}

TEST_F(ConductTest, NeverOverwritesTheInput) {
  Write("t.csv", SplitPoolTrace());
  std::filesystem::create_symlink("t.csv", Path("link"));
  ExpectRefusal("replay t.csv --dump link", "is the input");
  ExpectRefusal("report - -o t.csv <t.csv", "is the input");
  EXPECT_EQ(Read("t.csv"), SplitPoolTrace());

  Write("t.pb", SplitPoolTrace());
  ExpectRefusal("replay t.pb --options trace=t.pb", "is the input");
  EXPECT_EQ(Bfc("replay t.pb", "BFC_OPTIONS=trace=t.pb").status, 2);
  EXPECT_EQ(Read("t.pb"), SplitPoolTrace());
  Write("t.rank3.pb", SplitPoolTrace());
  EXPECT_EQ(Bfc("replay t.rank3.pb --options trace=t.pb", "RANK=3").status, 2);
}

TEST_F(ConductTest, ColoursOnlyATerminalThatAllowsIt) {
  Write("t.csv", SplitPoolTrace());
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0 || unlockpt(terminal) != 0) GTEST_SKIP() << "there are no pseudo-terminals";
  // Held open so that the terminal outlives each command.
  const int screen = open(ptsname(terminal), O_WRONLY | O_NOCTTY);
  const auto shown = [&](const std::string& variables) {
    Bfc(absl::StrCat("replay t.csv >", ptsname(terminal)), variables);
    std::array<char, 4096> text;
    return std::string(text.data(), std::max<ssize_t>(0, read(terminal, text.data(), text.size())));
  };
  EXPECT_THAT(shown("TERM=xterm NO_COLOR=1"), StartsWith("Replayed"));
  EXPECT_THAT(shown("TERM=xterm NO_COLOR="), HasSubstr("\x1b[1;32mReplayed"));
  EXPECT_THAT(Bfc("replay t.csv", "TERM=xterm").out, StartsWith("Replayed"));
  close(screen);
  close(terminal);
}

TEST_F(ConductTest, TextFromAFileStaysText) {
  const std::string name = "\x1b[2J\\\xc3\xa9";
  Trace trace;
  for (int step = 0; step < 8; ++step) trace.Step(step).Alloc(step, MiB(1), name);
  Write("t\x1b.csv", trace.csv());
  Write("empty.csv", Trace().csv() + "alloc,0,1\n");
  for (const char* command : {"replay t?.csv --options limit=7MiB", "explain t?.csv t?.csv --limit 7MiB",
                              "explain t?.csv --chunks", "diff empty.csv t?.csv"}) {
    const std::string out = Bfc(command).out;
    EXPECT_THAT(out, HasSubstr("\\x1b[2J")) << command;
    EXPECT_THAT(out, Not(HasSubstr("\x1b"))) << command;
  }
  EXPECT_EQ(Explained("t?.csv").at("owners").at(0).at("name"), name);
}

TEST_F(ReplayTest, SaysWhatALimitDoesNotCover) {
  {
    const auto allocator =
        BfcAllocator::Create("backing=simulated,limit=64MiB,dump_dir=,max_logs=0,trace=" + Path("t.pb").string())
            .value();
    void* const pinned = allocator->Allocate(MiB(16)).value();
    ASSERT_TRUE(allocator->Allocate(MiB(32)).ok() && allocator->PinPages(pinned).ok());
    ASSERT_TRUE(allocator->Deallocate(pinned).ok());
    ASSERT_FALSE(allocator->Allocate(MiB(32)).ok());
  }
  const Finished pins = Bfc("replay t.pb --find-limit --include-failure");
  EXPECT_THAT(pins.out + pins.err, HasSubstr("The recorded run failed under limit=64MiB"));

  Write("moves.csv", PageMoveTrace());
  const Finished moves = Bfc("replay moves.csv --find-limit");
  EXPECT_THAT(moves.out + moves.err, HasSubstr("for this history once"));
}

}  // namespace
}  // namespace bfc
