// `bfc report`: that the explanation reaches the page. tests/report covers the page itself.
#include "tests/cli/explain_fixture.h"

namespace bfc {
namespace {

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

}  // namespace
}  // namespace bfc
