// `bfc diff`: what it reports between two files, and what it leaves unknown.
#include "tests/cli/explain_fixture.h"

namespace bfc {
namespace {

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

TEST_F(ExplainTest, DiffPassesOverARecordWithNoChunks) {
  const std::string totals = "I tensorflow/bfc_allocator.cc:2] Stats: \nLimit: 8192\nInUse: 8192\nMaxInUse: 8192\n";
  Write("two.log", LogHeader("tensorflow/") + totals + FullPoolLog("tensorflow/"));
  ASSERT_EQ(Explained("two.log").at("bytes_in_use"), 8192);
  EXPECT_EQ(BfcJson("diff two.log two.log").at("after").at("bytes_in_use"), 3584);
}

}  // namespace
}  // namespace bfc
