// `bfc explain`, `diff` and `report`, on dumps that replays make and on files in other programs' forms.
#include <initializer_list>

#include "bfc/allocator.h"
#include "bfc/proto/memory_dump.pb.h"
#include "tests/cli/command_test.h"

namespace bfc {
namespace {

// As TensorFlow writes it, with no request or limit. Sizes are in MiB, and a negative one is free.
std::string TensorFlowDump(std::initializer_list<int> sizes) {
  proto::MemoryDump dump;
  dump.set_allocator_name("GPU_0_bfc");
  uint64_t address = MiB(1024);
  for (const int size : sizes) {
    proto::MemChunk& chunk = *dump.add_chunk();
    chunk.set_address(address);
    chunk.set_size(MiB(std::abs(size)));
    chunk.set_requested_size(chunk.size());
    chunk.set_in_use(size > 0);
    address += chunk.size();
    if (size > 0) dump.mutable_stats()->set_bytes_in_use(dump.stats().bytes_in_use() + chunk.size());
  }
  return dump.SerializeAsString();
}

std::string LogHeader(const std::string& prefix) {
  return "W " + prefix + "bfc_allocator.cc:1] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.0KiB " +
         "(rounded to 1024)requested by op MatMul\n";
}

std::string FullPoolLog(const std::string& prefix) {
  const std::string line = "I " + prefix + "bfc_allocator.cc:2] ";
  return absl::StrCat(LogHeader(prefix), line, "Next region of size 4096\n", line,
                      "InUse at 7f0000000000 of size 3584 next 1\n", line, "Free  at 7f0000000e00 of size 512 next 2\n",
                      line, "Total bytes in pool: 4096 memory_limit_: 4096 available bytes: 0\n", line,
                      "Stats: \nLimit: 4096\nInUse: 3584\nMaxInUse: 3584\nNumAllocs: 1\nMaxAllocSize: 3584\n");
}

// A snapshot of one segment that ends in a failed request. Sizes are as in TensorFlowDump.
std::string TorchFailure(std::initializer_list<int> sizes, uint64_t request, uint64_t device_free) {
  Json blocks = Json::array();
  uint64_t total = 0;
  for (const int size : sizes) {
    const uint64_t bytes = MiB(std::abs(size));
    blocks.push_back({{"size", bytes},
                      {"requested_size", bytes},
                      {"state", size > 0 ? "active_allocated" : "inactive"},
                      {"frames", Json::array()}});
    total += bytes;
  }
  const Json segment = {
      {"device", 0}, {"address", MiB(1024)}, {"total_size", total}, {"stream", 0}, {"blocks", blocks}};
  const Json failure = {{"action", "oom"}, {"size", request}, {"device_free", device_free}, {"stream", 0}};
  return Json({{"segments", {segment}}, {"device_traces", {{failure}}}}).dump();
}

// Leaves half of every page of 64 MiB in use, and then makes a request.
std::string CombTrace(uint64_t request) {
  Trace trace;
  for (int i = 0; i < 64; ++i) trace.Alloc(i, MiB(1));
  for (int i = 0; i < 64; i += 2) trace.Free(i);
  return trace.Alloc(64, request).csv();
}

class ExplainTest : public CommandTest {
 protected:
  void Dump(const std::string& name, const std::string& trace, const std::string& options, int rank = 0) const {
    Write("made.csv", trace);
    std::filesystem::create_directories(Path(name).parent_path());
    const Finished run = Bfc("replay made.csv --dump " + name + " --options " + options, absl::StrCat("RANK=", rank));
    ASSERT_EQ(run.err, "");
  }

  std::string Advice(const std::string& arguments) const { return Explained(arguments).at("advice").dump(); }
};

TEST_F(ExplainTest, NamesTheOneObstacleAndTheMemoryAddsUp) {
  Dump("oom.pb", SplitPoolTrace(), "growth=fixed,limit=1GiB");
  const Json dump = Explained("oom.pb");
  EXPECT_EQ(dump.at("verdict"), "fragmented");
  EXPECT_EQ(dump.at("request_bytes"), MiB(768));
  EXPECT_EQ(dump.at("live_requested_bytes"), 200);
  EXPECT_EQ(dump.at("padding_bytes"), 56);
  EXPECT_EQ(dump.at("free_bytes"), MiB(1024) - 256);
  EXPECT_EQ(dump.at("largest_free_bytes"), MiB(512));
  EXPECT_EQ(dump.at("chunks_free"), 2);
  ASSERT_EQ(dump.at("obstacles").size(), 1);
  EXPECT_EQ(dump.at("obstacles").at(0).at("owner"), "pin");
  EXPECT_EQ(dump.at("owners").at(0).at("oldest_age"), 1);
  const std::string text = Bfc("explain oom.pb").out;
  EXPECT_THAT(text, StartsWith("Out of memory (fragmented)"));
  EXPECT_THAT(text, HasSubstr("growth=paged"));
}

TEST_F(ExplainTest, AFullPoolFitsOneScreenAndIsNotCalledFragmented) {
  Trace trace;
  trace.Alloc(0, MiB(800), "old");
  for (int i = 1; i <= 103; ++i) trace.Alloc(i, MiB(2), absl::StrCat("layer", i));
  Dump("oom.pb", trace.Alloc(200, MiB(32)).csv(), "limit=1GiB");
  const std::string text = Bfc("explain oom.pb").out;
  EXPECT_THAT(text, HasSubstr("14 MiB short"));
  EXPECT_THAT(text, HasSubstr("99 other owners"));
  EXPECT_THAT(text, Not(HasSubstr("ragment")));
  EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 24);
  EXPECT_EQ(Explained("oom.pb").at("obstacles"), Json::array());
}

TEST_F(ExplainTest, ARefusalIsNotMetWithALargerLimit) {
  Dump("oom.pb", SplitPoolTrace(), "limit=4GiB,capacity=600MiB");
  const Json dump = Explained("oom.pb");
  EXPECT_EQ(dump.at("verdict"), "device_refused");
  EXPECT_EQ(dump.at("outside_pool_bytes"), 0);
  EXPECT_THAT(dump.at("advice").dump(), HasSubstr("Raising the limit cannot help"));
}

TEST_F(ExplainTest, ATensorFlowDumpSaysWhatItLacks) {
  Write("tf", TensorFlowDump({4, -3, 1, -2}));
  const Json dump = Explained("tf");
  EXPECT_EQ(dump.at("verdict"), "unknown");
  EXPECT_EQ(dump.at("missing"), Json({"request", "limit"}));
  EXPECT_EQ(dump.at("request_bytes"), nullptr);
  EXPECT_EQ(dump.at("bytes_in_use"), MiB(5));
  EXPECT_EQ(Explained("tf --request 4MiB").at("missing"), Json({"limit"}));
}

TEST_F(ExplainTest, ATensorFlowDumpIsJudgedFromTheGivenFacts) {
  Write("tf", TensorFlowDump({4, -3, 1, -2}));
  const auto verdict = [&](const std::string& facts) { return Explained("tf " + facts).at("verdict"); };
  EXPECT_EQ(verdict("--request 11MiB --limit 10MiB"), "too_large");
  EXPECT_EQ(verdict("--request 6MiB --limit 10MiB"), "full");
  EXPECT_EQ(verdict("--request 4MiB --limit 13MiB"), "fragmented");
  EXPECT_EQ(verdict("--request 4MiB --limit 14MiB"), "device_refused");
  EXPECT_EQ(verdict("--request 3MiB --limit 10MiB"), "unknown");
}

TEST_F(ExplainTest, GivenFactsFillGapsAndNeverReplace) {
  Dump("oom.pb", SplitPoolTrace(), "growth=fixed,limit=1GiB");
  const Json dump = Explained("oom.pb --limit 8GiB --request 1");
  EXPECT_EQ(dump.at("limit_bytes"), MiB(1024));
  EXPECT_EQ(dump.at("caveats").size(), 2);

  Dump("fine.pb", Trace().Alloc(0, MiB(4)).Alloc(1, MiB(1)).Free(0).csv(), "growth=fixed,limit=8MiB");
  EXPECT_EQ(Explained("fine.pb --request 4MiB").at("verdict"), "no_failure");
  EXPECT_EQ(Explained("fine.pb --request 5MiB").at("verdict"), "fragmented");
}

TEST_F(ExplainTest, AdviceNamesOnlyTheFrameworksOwnOptions) {
  Write("tf.log", FullPoolLog("tensorflow/core/"));
  Write("jax.log", FullPoolLog("external/xla/xla/tsl/"));
  const std::string tensorflow = Explained("tf.log").at("advice").dump();
  EXPECT_THAT(tensorflow, testing::AllOf(HasSubstr("memory_limit"), Not(HasSubstr("XLA_"))));
  const std::string jax = Explained("jax.log").at("advice").dump();
  EXPECT_THAT(jax, testing::AllOf(HasSubstr("MEM_FRACTION"), Not(HasSubstr("tf."))));
}

TEST_F(ExplainTest, AHeaderAloneGivesNoVerdictAndNoZeros) {
  Write("cut.log", LogHeader("external/xla/"));
  const Json dump = Explained("cut.log");
  EXPECT_EQ(dump.at("verdict"), "unknown");
  EXPECT_EQ(dump.at("request_bytes"), 1024);
  for (const char* key : {"limit_bytes", "bytes_in_use", "free_bytes", "largest_free_bytes", "chunks_in_use"}) {
    EXPECT_EQ(dump.at(key), nullptr) << key;
  }
  EXPECT_THAT(Bfc("explain cut.log").out, HasSubstr("TF_CPP_MIN_LOG_LEVEL=0"));
}

TEST_F(ExplainTest, ListsEveryRecordOfEveryFileOrTheOneSelected) {
  Write("two.log", LogHeader("tensorflow/") + FullPoolLog("tensorflow/"));
  Write("tf", TensorFlowDump({1}));
  EXPECT_EQ(BfcJson("explain two.log tf").at("dumps").size(), 3);
  EXPECT_EQ(Explained("two.log --select 1").at("verdict"), "full");
  EXPECT_THAT(Bfc("explain two.log").out, StartsWith("Out of memory (full)"));
}

TEST_F(ExplainTest, ATraceIsReplayedUnderTheLimitAndEachProofHolds) {
  Write("t.csv", SplitPoolTrace());
  const Json peak = Explained("t.csv");
  EXPECT_EQ(peak.at("bytes_in_use"), MiB(768) + 256);
  EXPECT_EQ(peak.at("free_bytes"), nullptr);
  EXPECT_EQ(Explained("t.csv --limit 1GiB").at("verdict"), "no_failure");
  const Json dump = Explained("t.csv --limit 1GiB --options growth=fixed");
  EXPECT_EQ(dump.at("verdict"), "fragmented");
  EXPECT_EQ(dump.at("proofs"), Json({{{"options", "growth=fixed"}, {"limit_bytes", MiB(1281)}},
                                     {{"options", "growth=paged"}, {"limit_bytes", MiB(770)}}}));
  for (const Json& proof : dump.at("proofs")) {
    const std::string options = proof.at("options");
    EXPECT_EQ(Bfc("replay t.csv --options " + options + ",limit=" + proof.at("limit_bytes").dump()).status, 0);
  }
}

TEST_F(ExplainTest, NoProofIsAtOrBelowALimitThatFailedWithTheSameOptions) {
  // The pin, which a trace does not record, makes the real pool fail where a replay passes.
  for (const std::string page : {"2MiB", "16MiB"}) {
    const std::string options = "backing=simulated,growth=paged,limit=96MiB,max_logs=0,dump_dir=,page=" + page;
    auto allocator = BfcAllocator::Create(options + ",trace=" + Path(page + "/t.pb").string()).value();
    void* const pinned = allocator->Allocate(MiB(32), Stream()).value();
    ASSERT_TRUE(allocator->Allocate(MiB(16), Stream()).ok());
    ASSERT_TRUE(allocator->PinPages(pinned).ok());
    ASSERT_TRUE(allocator->Deallocate(pinned, Stream()).ok());
    ASSERT_FALSE(allocator->Allocate(MiB(64), Stream()).ok());
    allocator.reset();
    const Json proof = Explained(page).at("proofs").at(0);
    EXPECT_GT(proof.at("limit_bytes"), MiB(96));
    EXPECT_EQ(proof.at("options"), page == "2MiB" ? "growth=paged" : "growth=paged,page=16MiB");
  }
}

TEST_F(ExplainTest, PageMovesAreShownAndOnlyAHistoryProvesALimitWithNone) {
  Dump("end.pb", PageMoveTrace(), "limit=110MiB");
  const Json dump = Explained("end.pb");
  EXPECT_EQ(dump.at("page_moves"), 11);
  EXPECT_EQ(dump.at("no_move_limit_bytes"), nullptr);
  EXPECT_THAT(Bfc("explain end.pb").out, testing::AllOf(HasSubstr(", 11 page moves"), HasSubstr("--find-limit")));

  const Json replayed = Explained("made.csv --limit 110MiB");
  EXPECT_EQ(replayed.at("page_moves"), 11);
  EXPECT_EQ(replayed.at("no_move_limit_bytes"), MiB(132));
  EXPECT_THAT(replayed.at("advice").dump(), HasSubstr("needs none with growth=paged,limit=132MiB"));
  EXPECT_THAT(Advice("made.csv"), HasSubstr("Under limit=100MiB the pool makes 16 page moves"));
  EXPECT_EQ(Explained("made.csv").at("page_moves"), nullptr);
}

TEST_F(ExplainTest, SmallBlocksAreCountedInTheirOwnPages) {
  Dump("oom.pb", Trace().Alloc(0, 1000).Alloc(1, MiB(64)).Alloc(2, MiB(18)).csv(),
       "growth=paged,page=16MiB,limit=80MiB");
  EXPECT_THAT(Advice("oom.pb"), HasSubstr("raise the limit to 84MiB"));
  EXPECT_EQ(Bfc("replay made.csv --options growth=paged,page=16MiB,limit=84MiB").status, 0);
  Dump("small.pb", Trace().Alloc(0, MiB(64)).Alloc(1, 1000).csv(), "growth=paged,page=16MiB,limit=65MiB");
  EXPECT_THAT(Advice("small.pb"), HasSubstr("next whole page: limit=66MiB"));
}

TEST_F(ExplainTest, AnImpossibleSmallZoneIsRefused) {
  Dump("end.pb", Trace().Alloc(0, 1000).Alloc(1, MiB(8)).csv(), "limit=1GiB");
  const auto expect_refusal = [&](const char* words, const auto& spoil) {
    proto::MemoryDump dump;
    ASSERT_TRUE(dump.ParseFromString(Read("end.pb")));
    spoil(dump);
    Write("bad.pb", dump.SerializeAsString());
    ExpectRefusal("explain bad.pb", words);
  };
  for (const uint64_t page : {uint64_t{0}, uint64_t{3000}, MiB(4)}) {
    expect_refusal("impossible page size", [&](auto& dump) { dump.set_small_page_bytes(page); });
  }
  for (const uint64_t bytes : {uint64_t{0}, uint64_t{256}, 0 - MiB(2)}) {
    expect_refusal("whole pages", [&](auto& dump) { dump.mutable_small_zone()->set_size(bytes); });
  }
  expect_refusal("partly in the small zone", [](auto& dump) {
    for (const proto::MemChunk& chunk : dump.chunk()) {
      if (chunk.requested_size() == 8 << 20) dump.mutable_small_zone()->set_address(chunk.address() + MiB(2));
    }
  });
}

TEST_F(ExplainTest, AProofIncludesTheRecordedFailure) {
  Write("rmm.csv", kRmmLog);
  const Json dump = Explained("rmm.csv --limit 12MiB");
  EXPECT_EQ(dump.at("verdict"), "full");
  EXPECT_EQ(dump.at("free_bytes"), nullptr);
  EXPECT_GE(dump.at("proofs").at(0).at("limit_bytes"), MiB(13));
  EXPECT_EQ(Explained("rmm.csv --limit 16MiB").at("missing"), Json({"free_bytes"}));
}

TEST_F(ExplainTest, AGivenRequestComesAtTheEndOfATrace) {
  Write("t.csv", SplitPoolTrace());
  EXPECT_EQ(Explained("t.csv --limit 1GiB --request 300MiB").at("verdict"), "full");
  EXPECT_THAT(Bfc("explain t.csv --limit 1GiB --request 200MiB").out, HasSubstr("200 MiB would fit"));
  EXPECT_THAT(Bfc("explain t.csv --limit 600MiB --request 1MiB").out, HasSubstr("--request was not reached"));
  ExpectRefusal("explain t.csv --request 1MiB", "--limit");
}

TEST_F(ExplainTest, APyTorchFailureIsExplainedFromItsSnapshot) {
  Write("torch.json", TorchFailure({-8, 2, -10}, MiB(16), MiB(1)));
  const Json dump = Explained("torch.json");
  EXPECT_EQ(dump.at("verdict"), "fragmented");
  EXPECT_EQ(dump.at("obstacles").size(), 1);
  EXPECT_EQ(dump.at("proofs").at(0).at("limit_bytes"), MiB(18));
  EXPECT_THAT(dump.at("advice").dump(), HasSubstr("expandable_segments:True"));
}

TEST_F(ExplainTest, PyTorchsInferredLimitIsNotTakenForTheDevicesSize) {
  Write("torch.json", TorchFailure({20}, MiB(60), MiB(2)));
  EXPECT_EQ(Explained("torch.json").at("missing"), Json({"limit"}));
  EXPECT_THAT(Advice("torch.json"), testing::AllOf(HasSubstr("nvidia-smi"), Not(HasSubstr("cannot help"))));
  EXPECT_EQ(Explained("torch.json --limit 80GiB").at("verdict"), "device_refused");
  EXPECT_EQ(Explained("torch.json --limit 70MiB").at("verdict"), "full");
  EXPECT_EQ(Explained("torch.json --limit 40MiB").at("verdict"), "too_large");
  EXPECT_THAT(Bfc("explain torch.json").out, HasSubstr("The limit is what PyTorch held"));
  EXPECT_THAT(Bfc("convert torch.json o.json").out, HasSubstr("The limit is what PyTorch held"));
  EXPECT_THAT(Bfc("explain torch.json --limit 40MiB").out, Not(HasSubstr("The limit is")));
}

TEST_F(ExplainTest, PyTorchsOwnRulesAreNamedWhenTheyAreTheCause) {
  Write("apart.json", TorchFailure({20, -80}, MiB(60), MiB(2)));
  EXPECT_THAT(Advice("apart.json"), testing::AllOf(HasSubstr("private pool"), Not(HasSubstr("expandable"))));
  Write("round.json", TorchFailure({100}, MiB(3), MiB(10)));
  EXPECT_THAT(Explained("round.json").at("causes").dump(), HasSubstr("a segment of 20 MiB"));
  EXPECT_THAT(Advice("round.json"), Not(HasSubstr("expandable")));
}

TEST_F(ExplainTest, TheAdvisedLimitOfAPagedPoolLetsTheRequestThrough) {
  Dump("full.pb", CombTrace(MiB(33)), "limit=64MiB");
  EXPECT_THAT(Advice("full.pb"), HasSubstr("raise the limit to 98MiB or more"));
  EXPECT_EQ(Bfc("replay made.csv --options limit=98MiB").status, 0);

  Dump("odd.pb", Trace().Alloc(0, 1'000'000'000).csv(), "limit=1000000000");
  EXPECT_EQ(Explained("odd.pb").at("advice"), Json::array({"Raise the limit to the next whole page: limit=954MiB."}));
  EXPECT_EQ(Bfc("replay made.csv --options limit=954MiB").status, 0);
}

TEST_F(ExplainTest, PagingIsAdvisedOnlyWhereItCanHelp) {
  Dump("comb.pb", CombTrace(MiB(2)), "growth=fixed,limit=64MiB,trace=comb.xplane.pb");
  EXPECT_THAT(Advice("comb.pb"), Not(HasSubstr("growth=paged")));
  EXPECT_THAT(Advice("comb.rank0.xplane.pb"),
              testing::AllOf(HasSubstr("limit=66MiB"), Not(HasSubstr("e growth=paged")), Not(HasSubstr("try growth"))));
  Dump("split.pb", SplitPoolTrace(), "growth=fixed,limit=1GiB,trace=split.xplane.pb");
  EXPECT_THAT(Advice("split.rank0.xplane.pb"), HasSubstr("Use growth=paged"));
}

TEST_F(ExplainTest, ATwoEndedPoolsFailureNamesItsEnd) {
  Dump("ends.pb", SplitPoolTrace(), "two_ended=true,limit=1GiB");
  EXPECT_THAT(Bfc("explain ends.pb").out,
              testing::AllOf(HasSubstr("the lower end may use only"), HasSubstr("512 MiB")));
  EXPECT_THAT(Advice("ends.pb"), testing::AllOf(HasSubstr("nearest the gap"), Not(HasSubstr("growth=paged"))));
  EXPECT_TRUE(Explained("ends.pb").at("obstacles").empty());
  ExpectRefusal("explain made.csv --options two_ended=true", "use growth=fixed");
}

TEST_F(ExplainTest, HostPoolsGetNoAdviceAboutTheGpu) {
  for (const auto& [name, setting] :
       {std::pair("mklcpu", "TF_MKL_ALLOC_MAX_BYTES"), std::pair("gpu_host_bfc", "TF_GPU_HOST_MEM_LIMIT_IN_MB"),
        std::pair("xla_gpu_host_bfc", "XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB")}) {
    std::string log = FullPoolLog("tensorflow/core/");
    Write("host.log", log.replace(log.find("GPU_0_bfc"), 9, name));
    EXPECT_THAT(Advice("host.log"), testing::AllOf(HasSubstr(setting), Not(HasSubstr("evice"))));
  }
  Dump("oom.pb", SplitPoolTrace(), "limit=4GiB,capacity=600MiB");
  proto::MemoryDump dump;
  ASSERT_TRUE(dump.ParseFromString(Read("oom.pb")));
  dump.set_backing("host");
  Write("host.pb", dump.SerializeAsString());
  EXPECT_THAT(Advice("host.pb"), testing::AllOf(HasSubstr("ulimit"), Not(HasSubstr("nvidia-smi"))));
}

TEST_F(ExplainTest, OnlyAGivenLimitIsSaidToHold) {
  Dump("end.pb", Trace().Alloc(0, MiB(4)).csv(), "limit=64MiB,trace=t.pb");
  EXPECT_THAT(Bfc("explain t.rank0.pb").out, Not(HasSubstr("stays within")));
  EXPECT_THAT(Bfc("explain t.rank0.pb --limit 8MiB").out, HasSubstr("stays within 8 MiB"));
}

TEST_F(ExplainTest, ARequestFitsOncePendingFreesFinish) {
  const std::string trace =
      Trace().Alloc(0, MiB(2), "", 9).Alloc(1, MiB(20), "", 5).Alloc(2, MiB(20), "", 9).Free(1, 5).Free(2, 9).csv();
  for (const std::string growth : {"paged", "fixed"}) {
    Dump("end.pb", trace, "limit=64MiB,growth=" + growth);
    EXPECT_EQ(Explained("end.pb --request 60MiB").at("causes"),
              Json::array({"A request for 60 MiB would fit once the streams finish."}));
    EXPECT_EQ(Explained("end.pb --request 63MiB").at("verdict"), "full");
  }
}

TEST_F(ExplainTest, EveryCommandLooksInsideAnXProfLogFolder) {
  Dump("end.pb", SplitPoolTrace(), "trace=logs");
  for (const char* command :
       {"explain logs", "explain logs/plugins/profile", "replay logs", "diff logs logs/", "report logs -o page.html"}) {
    EXPECT_EQ(Bfc(command).status, 0) << command;
  }
  Dump("end.pb", SplitPoolTrace(), "trace=logs");
  EXPECT_EQ(BfcJson("explain logs").at("dumps").size(), 2);
  ExpectRefusal("replay logs", "name one of logs/plugins/profile/");
}

TEST_F(ExplainTest, AHistoryWithNoLimitHasNone) {
  Write("big.csv", Trace().Alloc(0, MiB(100) << 20).csv());
  EXPECT_EQ(Explained("big.csv").at("verdict"), "no_failure");
  EXPECT_EQ(BfcJson("diff big.csv big.csv").at("after").at("bytes_in_use"), MiB(100) << 20);
  EXPECT_EQ(BfcJson("replay big.csv").at("limit_bytes"), nullptr);

  Write("absurd.csv", Trace().Alloc(0, MiB(40) << 30).csv());
  ExpectRefusal("explain absurd.csv", "more than any pool can hold");
  ExpectRefusal("diff big.csv absurd.csv", "more than any pool can hold");
  EXPECT_THAT(Bfc("replay absurd.csv").out, HasSubstr("No limit was given"));
}

TEST_F(ExplainTest, DiffInventsNoFreeMemoryForATrace) {
  Dump("oom.pb", CombTrace(MiB(33)), "limit=64MiB,trace=t.pb");
  for (const std::string command : {"diff oom.pb t.rank0.pb", "diff oom.pb made.csv"}) {
    const Json json = BfcJson(command);
    for (const char* key : {"pool_bytes", "free_bytes", "largest_free_bytes"}) {
      EXPECT_NE(json.at("before").at(key), nullptr) << key;
      EXPECT_EQ(json.at("after").at(key), nullptr) << key;
    }
    EXPECT_THAT(Bfc(command).out, Not(testing::AnyOf(HasSubstr("Pool"), HasSubstr("missing"))));
  }
}

TEST_F(ExplainTest, SaysWhyAFilterCannotMatch) {
  Write("tf", TensorFlowDump({4, -3}));
  EXPECT_THAT(Bfc("explain tf --chunks --min-age 1").out, HasSubstr("no chunk an age"));
  EXPECT_THAT(Bfc("explain tf --chunks --owner conv").out, HasSubstr("no chunk an owner"));
}

TEST_F(ExplainTest, TellsLeaksFromSteadyUseAndWarmUp) {
  Trace trace;
  trace.Alloc(0, MiB(64), "weights").Alloc(100, 1, "activations").Alloc(200, 1, "cache");
  for (int step = 1; step <= 10; ++step) {
    trace.Step(step).Alloc(step, MiB(1), "losses");
    trace.Alloc(100 + step, MiB(8), "activations").Free(99 + step);
    trace.Alloc(200 + step, MiB(2) * step, "cache").Free(199 + step);
    if (step <= 4) trace.Alloc(300 + step, MiB(4), "warm-up");
  }
  Dump("end.pb", trace.csv(), "limit=1GiB");
  const Json losses = {{"owner", "losses"}, {"bytes", MiB(9)}, {"steps", 9}, {"first_step", 1}, {"last_step", 9}};
  EXPECT_EQ(Explained("end.pb").at("leaks"), Json::array({losses}));
  // Only the history shows a buffer that is replaced by a larger one.
  const Json leaks = Explained("made.csv").at("leaks");
  ASSERT_EQ(leaks.size(), 2);
  EXPECT_EQ(leaks.at(0).at("owner"), "cache");
  EXPECT_EQ(leaks.at(1), losses);
}

TEST_F(ExplainTest, FiltersChunks) {
  Dump("end.pb", Trace().Alloc(0, 256, "conv1").Alloc(1, 512, "conv2").Alloc(2, 1024, "dense").csv(),
       "growth=fixed,limit=4KiB");
  const auto sizes = [&](const std::string& filters) {
    const Json chunks = Explained("end.pb --chunks " + filters).at("chunks");
    std::vector<int> found;
    for (const Json& chunk : chunks) found.push_back(chunk.at("bytes"));
    return found;
  };
  EXPECT_THAT(sizes(""), testing::ElementsAre(256, 512, 1024, 2304));
  EXPECT_THAT(sizes("--min-size 512 --max-size 1KiB"), testing::ElementsAre(512, 1024));
  EXPECT_THAT(sizes("--min-age 1"), testing::ElementsAre(256, 512));
  EXPECT_THAT(sizes("--max-age 1 --owner conv"), testing::ElementsAre(512));
}

TEST_F(ExplainTest, PointsOutTheOddRank) {
  const std::string usual = Trace().Alloc(0, MiB(40), "weights").csv();
  const std::string heavy = Trace().Alloc(0, MiB(40), "weights").Alloc(1, MiB(20), "gathered").csv();
  for (int rank = 0; rank < 3; ++rank) Dump(absl::StrCat("job/", 9 - rank, ".pb"), usual, "limit=64MiB", rank);
  Write("job/notes.txt", "not a dump");
  EXPECT_EQ(BfcJson("explain job").at("odd_ones"), Json::array());

  Dump("job/8.pb", heavy, "limit=64MiB", 1);
  const Json json = BfcJson("explain job");
  ASSERT_EQ(json.at("dumps").size(), 3);
  EXPECT_EQ(json.at("dumps").at(0).at("rank"), 0);
  EXPECT_EQ(json.at("skipped").size(), 1);
  EXPECT_EQ(json.at("odd_ones").at(0).at("rank"), 1);
  EXPECT_THAT(json.at("odd_ones").dump(), HasSubstr("gathered"));

  Dump("job/6.pb", heavy, "limit=64MiB", 3);
  EXPECT_EQ(BfcJson("explain job").at("odd_ones"), Json::array()) << "two against two";

  Dump("job/7.pb", usual + "alloc,1,99000000\n", "limit=64MiB", 2);
  EXPECT_THAT(Bfc("explain job").out, StartsWith("The odd one of 4 is rank 2."));
  ExpectRefusal("explain tmp", "no files");
}

TEST_F(ExplainTest, DiffShowsWhatGrewAndShrank) {
  Dump("a.pb", Trace().Alloc(0, 4096, "same").Alloc(1, 2048, "gone").Alloc(2, 256, "grew").csv(), "limit=1GiB");
  Write("b.csv", Trace().Alloc(0, 4096, "same").Alloc(2, 256, "grew").Alloc(3, 256, "grew").csv());
  const Json json = BfcJson("diff a.pb b.csv");
  EXPECT_EQ(json.at("change_bytes"), 256 - 2048);
  ASSERT_EQ(json.at("owners").size(), 2);
  EXPECT_EQ(json.at("owners").at(0).at("name"), "gone");
  EXPECT_EQ(json.at("owners").at(1).at("change_bytes"), 256);
  EXPECT_EQ(json.at("sizes").at(1).at("size_bytes"), 256);
  EXPECT_EQ(json.at("sizes").at(1).at("chunks_after"), 2);
  EXPECT_THAT(Bfc("diff a.pb b.csv").out, HasSubstr("-2 KiB"));
  EXPECT_THAT(Bfc("diff a.pb a.pb").out, HasSubstr("No owner or size has changed"));

  Write("cut.log", LogHeader("tensorflow/"));
  ExpectRefusal("diff a.pb cut.log", "cut.log: there are no chunks");
}

TEST_F(ExplainTest, TheReportCarriesTheExplanation) {
  Write("tf", TensorFlowDump({4, -3, 1, -2}));
  EXPECT_EQ(BfcJson("report tf --request 4MiB --limit 10MiB -o page.html").at("output"), "page.html");
  EXPECT_THAT(Read("page.html"), HasSubstr("Out of memory (fragmented)"));
  EXPECT_THAT(Read("page.html"), HasSubstr("cuda_malloc_async"));
}

TEST_F(ExplainTest, TheReportMarksObstaclesOnlyWhenThePoolIsFragmented) {
  Write("tf", TensorFlowDump({-3, 1, -2}));
  for (const auto& [request, obstacles] : {std::pair("5MiB", 1), std::pair("6MiB", 0)}) {
    BfcJson(absl::StrCat("report tf --limit 6MiB -o page.html --request ", request));
    EXPECT_THAT(Read("page.html"), HasSubstr(absl::StrCat(R"("obstacles":{"rows":)", obstacles, ",")));
  }
}

TEST_F(ExplainTest, DiffPassesOverARecordWithNoChunks) {
  const std::string totals = "I tensorflow/bfc_allocator.cc:2] Stats: \nLimit: 8192\nInUse: 8192\nMaxInUse: 8192\n";
  Write("two.log", LogHeader("tensorflow/") + totals + FullPoolLog("tensorflow/"));
  ASSERT_EQ(Explained("two.log").at("bytes_in_use"), 8192);
  EXPECT_EQ(BfcJson("diff two.log two.log").at("after").at("bytes_in_use"), 3584);
}

TEST_F(ExplainTest, ABadFactIsBlamedOnItsFlagAndNotOnTheFile) {
  Write("job/t.csv", SplitPoolTrace());
  for (const std::string command : {"explain job", "report job -o page.html"}) {
    ExpectRefusal(command + " --options limt=1G", "bfc: --options: unknown option \"limt\"");
    ExpectRefusal(command + " --limit 0", "bfc: --limit: a limit is from 256 B to 64 PiB");
    ExpectRefusal(command + " --request 0", "bfc: --request: ");
  }
}

TEST_F(ExplainTest, ATextDumpCutBeforeItsFailureIsNotCalledHealthy) {
  Dump("oom.pb", SplitPoolTrace(), "limit=600MiB");
  const std::string text = Bfc("convert oom.pb - --to dump-text").out;
  Write("cut.txtpb", text.substr(0, text.find("failed_request")));
  ExpectRefusal("explain cut.txtpb", "truncated");
}

}  // namespace
}  // namespace bfc
