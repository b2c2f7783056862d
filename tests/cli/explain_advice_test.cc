// `bfc explain`: the advice, which must suit the framework and the kind of pool, and must work when followed.
#include "tests/cli/explain_fixture.h"

namespace bfc {
namespace {

TEST_F(ExplainTest, ARefusalIsNotMetWithALargerLimit) {
  Dump("oom.pb", SplitPoolTrace(), "limit=4GiB,capacity=600MiB");
  const Json dump = Explained("oom.pb");
  EXPECT_EQ(dump.at("verdict"), "device_refused");
  EXPECT_EQ(dump.at("outside_pool_bytes"), 0);
  EXPECT_THAT(dump.at("advice").dump(), HasSubstr("Raising the limit cannot help"));
}

TEST_F(ExplainTest, AdviceNamesOnlyTheFrameworksOwnOptions) {
  Write("tf.log", FullPoolLog("tensorflow/core/"));
  Write("jax.log", FullPoolLog("external/xla/xla/tsl/"));
  const std::string tensorflow = Explained("tf.log").at("advice").dump();
  EXPECT_THAT(tensorflow, testing::AllOf(HasSubstr("memory_limit"), Not(HasSubstr("XLA_"))));
  const std::string jax = Explained("jax.log").at("advice").dump();
  EXPECT_THAT(jax, testing::AllOf(HasSubstr("MEM_FRACTION"), Not(HasSubstr("tf."))));
}

TEST_F(ExplainTest, SmallBlocksAreCountedInTheirOwnPages) {
  Dump("oom.pb", Trace().Alloc(0, 1000).Alloc(1, MiB(64)).Alloc(2, MiB(18)).csv(),
       "growth=paged,page=16MiB,limit=80MiB");
  EXPECT_THAT(Advice("oom.pb"), HasSubstr("raise the limit to 84MiB"));
  EXPECT_EQ(Bfc("replay made.csv --options growth=paged,page=16MiB,limit=84MiB").status, 0);
  Dump("small.pb", Trace().Alloc(0, MiB(64)).Alloc(1, 1000).csv(), "growth=paged,page=16MiB,limit=65MiB");
  EXPECT_THAT(Advice("small.pb"), HasSubstr("next whole page: limit=66MiB"));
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

}  // namespace
}  // namespace bfc
