// The two CSV formats: bfc's trace and RMM's log.
#include "tests/readers/test_support.h"

namespace bfc {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr char kEvents[] = "+0:1048576 +1:1536 +2:24576000 -1:1536 +3:300 -2:24576000";

TEST(TraceCsv, ReadsEveryColumn) {
  const Record record = OnlyRecord(Fixture("trace.csv"));
  const EventTrace& trace = *record.trace;
  EXPECT_EQ(EventsOf(record), kEvents);
  EXPECT_THAT(trace.owners, ElementsAre("", "load", "matmul, \"fused\"", "attention", "softmax"));
  EXPECT_THAT(trace.streams, ElementsAre(0, 0x20));
  EXPECT_EQ(trace.events[3].owner, 2u);
  EXPECT_EQ(trace.events[3].stream, 1u);
  EXPECT_EQ(trace.events[5].step, 2u);
  EXPECT_FALSE(record.has_chunks);
  EXPECT_EQ(CaveatsOf(record), "");
}

TEST(TraceCsv, TakesTheLeastThatItNeeds) {
  EXPECT_EQ(EventsOf(OnlyRecord("action,id,bytes")), "");
  EXPECT_EQ(EventsOf(OnlyRecord("action,id,bytes\nalloc,a b,0\nfree,a b,")), "+0:0 -0:0");
  EXPECT_EQ(EventsOf(OnlyRecord("action,id,bytes,stream,step,op\nalloc,1,8\nfree,1,0\n")), "+0:8 -0:8");
  EXPECT_EQ(EventsOf(OnlyRecord("note,bytes,id,action\nx,8,1,alloc\n")), "+0:8");
}

TEST(TraceCsv, ReadsWhatWindowsAndSpreadsheetsSave) {
  const std::string clean = Fixture("trace.csv");
  for (const std::string& text : {
           "\xef\xbb\xbf" + clean,
           "```csv\n" + clean + "```",
           Utf16(clean, false),
           Utf16(clean, true),
           Edit(clean, "\n", "\r\n"),
           Edit(clean, "\n", "\r"),
           Edit(clean, "\n", ",,\n\n,,,,,\n"),
           "sep=;\n" + Edit(clean, ",", ";"),
           Edit(clean, ",", "\t"),
           Edit(clean, ",", " , "),
           "Run 12, \"final\"\n\n" + clean + "# done\naction,id,bytes,stream,step,op\n",
           Edit(Edit(clean, "action,id,bytes", "\"Action\",ID, Bytes"), "free", "FREE"),
       }) {
    EXPECT_EQ(EventsOf(OnlyRecord(text)), kEvents) << text;
  }
}

TEST(TraceCsv, ReadsASpreadsheetsNumbers) {
  for (const char* number : {"1,048,576", "1048576.00", "1048576,0", "1.048.576", "1 048 576", "1'048'576",
                             "1\u202f048\u202f576", "1.048576E+06", "1,048576e6", "+1048576", "0x100000"}) {
    const Record record = OnlyRecord(absl::StrCat("action;id;bytes\nalloc;1;", number));
    EXPECT_EQ(EventsOf(record), "+0:1048576") << number;
    EXPECT_EQ(CaveatsOf(record), "");
  }
  EXPECT_EQ(EventsOf(OnlyRecord("action,id,bytes\nalloc,1,\"2,000\"\nalloc,2,256.000")), "+0:2000 +1:256");
  EXPECT_THAT(ErrorOf("action;id;bytes\nalloc;1;256.000"), HasSubstr("could mean 256 or 256000"));
  EXPECT_THAT(CaveatsOf(OnlyRecord("action,id,bytes\nalloc,1,1.23E+11")), HasSubstr("may have rounded"));
}

TEST(TraceCsv, NamesTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"realloc,2,8,0", "the action is \"realloc\""},
      {"alloc,1,8,0", "alloc of id \"1\", which is already live"},
      {"free,2,8,0", "free of id \"2\", which is not live"},
      {"alloc,,8,0", "the id is empty"},
      {"alloc,2,,0", "bytes is \"\", which is not a whole number"},
      {"alloc,2,-8,0", "bytes is \"-8\", which is not a whole number"},
      {"alloc,2,1.5,0", "bytes is \"1.5\", which is not a whole number"},
      {"alloc,2,8MB,0", "bytes is \"8MB\", which is not a whole number"},
      {"alloc,2,8,x", "step is \"x\", which is not a whole number"},
      {"alloc,2,18446744073709551616,0", "bytes is \"18446744073709551616\", which is too large"},
      {"alloc,2,18446744073709551615,0", "a size of 18446744073709551615 bytes takes the live memory over the limit"},
      {"alloc,2,1152921504606846976,0", "a size of 1152921504606846976 bytes takes the live memory over the limit"},
      {"alloc,2\n", "the row has 2 fields and the header has 4"},
      {"alloc,2,1,024,0", "the row has 5 fields and the header has 4"},
      {"alloc,2,10", "the row has 3 fields and the header has 4; the file may be truncated"},
      {"alloc,\"2,8,0\n", "a quote is never closed"},
      {"alloc,\"2\"x,8,0\n", "text follows a closing quote"},
  };
  for (const auto& [row, cause] : cases) {
    EXPECT_THAT(ErrorOf(absl::StrCat("action,id,bytes,step\r\nalloc,1,8,0\r\n\nalloc,\"a\nb\",8,0\n", row)),
                StartsWith(absl::StrCat("line 6: ", cause)));
  }
  EXPECT_EQ(ErrorOf("action,id,size\n"), "line 1: the header has no column named \"bytes\"");
  EXPECT_EQ(ErrorOf("action,id,bytes,ID\n"), "line 1: the header has two columns named \"id\"");
}

TEST(TraceCsv, MakesNamesValidAndNotesAResizedFree) {
  const Record record = OnlyRecord("action,id,bytes,op\nalloc,1,8,caf\xe9\nalloc,2,8,caf\xe8\nfree,1,9,\n");
  EXPECT_THAT(record.trace->owners, ElementsAre("", "caf\ufffd"));
  EXPECT_EQ(EventsOf(record), "+0:8 +1:8 -0:8");
  EXPECT_THAT(CaveatsOf(record), HasSubstr("1 free differs"));
}

TEST(RmmCsv, StartsFromOlderBlocksAndKeepsTheFailure) {
  const Document document = Checked(ParseDocument(Fixture("rmm.csv")));
  EXPECT_EQ(document.format, Format::kRmmCsv);
  const Record& record = document.records[0];
  EXPECT_EQ(EventsOf(record), "+0:4096 +1:1048576 +2:1500 -1:1048576 -0:4096 +3:2048 -2:1500");
  EXPECT_EQ(record.trace->initial_events, 1u);
  EXPECT_THAT(record.trace->streams, ElementsAre(0, 0x55d0c0));
  EXPECT_EQ(record.trace->failures.at(0).before_event, 6u);
  EXPECT_EQ(record.map.failure.value().requested_bytes, 8 * kGiB);
  EXPECT_EQ(UsageOf(record).bytes_in_use, 1536u + 2048);
  EXPECT_EQ(VerdictOf(record), "unknown");
}

TEST(RmmCsv, PairsEmptyRequestsAndRefusesContradictions) {
  const std::string log = Fixture("rmm.csv");
  EXPECT_EQ(EventsOf(OnlyRecord("Action,Pointer,Size\nallocate,(nil),0\nallocate,0x0,0\nfree,(nil),0\n")),
            "+0:0 +1:0 -1:0");
  EXPECT_EQ(ErrorOf(log + "1,t,free,0x7f2a00100000,1500,0\n"), "line 9: free of 0x7f2a00100000, which is already free");
  EXPECT_THAT(ErrorOf(log + "1,t,allocate,0x7f2a00000000,1,0\n"), HasSubstr("which is already live"));
  EXPECT_THAT(ErrorOf(log + "1,t,allocate,zz,1,0\n"), HasSubstr("the pointer is \"zz\""));
  EXPECT_THAT(ErrorOf(log + "1,t,alloc,0x1,1,0\n"), HasSubstr("the action is \"alloc\""));
}

}  // namespace
}  // namespace bfc
