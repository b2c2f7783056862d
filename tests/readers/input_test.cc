// What happens to a file before its reader has it: reading, gzip, encodings and the table of formats.
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <fstream>
#include <set>

#include "tests/readers/test_support.h"
#include "tools/cli/readers/formats.h"
#include "tools/cli/readers/gzip.h"
#include "tools/cli/readers/text_encoding.h"

namespace bfc {
namespace {

using std::string_literals::operator""s;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// The events of the fixture trace.csv.
constexpr char kEvents[] = "+0:1048576 +1:1536 +2:24576000 -1:1536 +3:300 -2:24576000";

std::string TempFile(const std::string& name, const std::string& contents) {
  std::string path = testing::TempDir() + "/" + name;
  std::ofstream(path) << contents;
  return path;
}

std::string Gzip(const std::string& bytes) {
  const std::string path = TempFile("packed.gz", "");
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return OrThrow(ReadBytes(path));
}

TEST(Input, ErrorsNameTheFile) {
  const auto error = [](const std::string& path) { return std::string(ReadDocument(path).status().message()); };
  const std::string path = TempFile("bad.csv", "action,id,bytes\nfree,1,0\n");
  EXPECT_EQ(error(path), path + ": line 2: free of id \"1\", which is not live");
  EXPECT_EQ(error(path + "\n"), path + "\\x0a: cannot open: No such file or directory");
  EXPECT_THAT(error(testing::TempDir()), HasSubstr("Is a directory"));
}

TEST(Input, ReadsAPipeOnStandardInput) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  const std::string packed = Gzip(Fixture("trace.csv"));
  ASSERT_EQ(write(ends[1], packed.data(), packed.size()), std::ssize(packed));
  close(ends[1]);
  dup2(ends[0], STDIN_FILENO);
  EXPECT_EQ(EventsOf(Checked(ReadDocument("-")).records[0]), kEvents);
  EXPECT_EQ(ReadDocument("-").status().message(), "standard input: the file is empty");
}

TEST(Input, RefusesWhatIsOverTheLimit) {
  const std::string path = TempFile("large", std::string(1025, 'a'));
  EXPECT_TRUE(ReadBytes(path, 1025).ok());
  EXPECT_EQ(ReadBytes(path, 1024).status().message(), "the file is over the limit of 1 KiB");
  EXPECT_EQ(ReadBytes("/dev/zero", kMiB).status().message(), "the input is over the limit of 1 MiB");

  const std::string rows = Repeat("alloc,1,8,0,0,a\nfree,1,8,0,0,ab\n", kMiB / 32);
  EXPECT_TRUE(OrThrow(Gunzip(Gzip(rows), kMiB)) == rows);
  EXPECT_EQ(Gunzip(Gzip(rows + "!"), kMiB).status().message(), "the decompressed size is over the limit of 1 MiB");
  EXPECT_EQ(Gunzip(Gzip(std::string(kMiB, '\0')), kMiB).status().message(),
            "the decompressed size is over the limit of 800 times the compressed size");
}

TEST(Input, JoinsGzipMembersAndFindsDamage) {
  const std::string text = Fixture("trace.csv");
  EXPECT_EQ(EventsOf(OnlyRecord(Gzip(text.substr(0, 50)) + Gzip(text.substr(50)) + std::string(9, '\0'))), kEvents);
  std::string packed = Gzip(text);
  for (size_t size = 2; size < packed.size(); ++size) {
    EXPECT_THAT(ErrorOf(packed.substr(0, size)), HasSubstr("the gzip data is truncated")) << size;
  }
  packed[packed.size() - 6] ^= 1;
  EXPECT_THAT(ErrorOf(packed), HasSubstr("the gzip data is corrupt"));
}

TEST(Input, SaysWhatAWrongFileIs) {
  EXPECT_EQ(ErrorOf(""), "the file is empty");
  EXPECT_EQ(ErrorOf("\xef\xbb\xbf \r\n"), "the file is empty");
  EXPECT_THAT(ErrorOf("name,age\x1b\n"), StartsWith("line 1: \"name,age\\x1b\" starts no format that bfc reads"));
  EXPECT_THAT(ErrorOf("\177ELF\2\1\1"), StartsWith("byte 0: the data is no format"));
  EXPECT_THAT(ErrorOf("PK\3\4...."), HasSubstr("a zip archive"));
  EXPECT_THAT(ErrorOf("RuntimeError: CUDA out of memory. Tried to allocate 2 GiB"), HasSubstr("_dump_snapshot"));
  EXPECT_THAT(ErrorOf(Utf16("action", false) + "x"), HasSubstr("the UTF-16 text is truncated"));
}

TEST(Input, ConvertsTextThatHasAByteOrderMark) {
  EXPECT_EQ(OrThrow(DecodeText("\xff\xfe\xac\x20\xac\x20\xac\x20\xac\x20")), "\u20ac\u20ac\u20ac\u20ac");
  EXPECT_EQ(OrThrow(DecodeText("\xfe\xff\xd8\x3d\xde\x00"s)), "\U0001f600");
  EXPECT_EQ(OrThrow(DecodeText("\xff\xfe\0\0\x00\xf6\x01\0"s)), "\U0001f600");
  EXPECT_EQ(OrThrow(DecodeText("\0\0\xfe\xff\0\0\0z"s)), "z");
  EXPECT_EQ(OrThrow(DecodeText("caf\xe9")), "caf\xe9");
  EXPECT_EQ(ErrorOf("\xff\xfez\0\0\xdcz\0"s), "byte 4: the UTF-16 text is corrupt");
}

std::string_view FormatOf(const std::string& content) {
  Input input(content);
  return FindFormat(input).name;
}

TEST(Formats, HaveDistinctNames) {
  std::set<std::string_view> names;
  for (const FileFormat& format : AllFormats()) EXPECT_TRUE(names.insert(format.name).second) << format.name;
}

TEST(Formats, EachFixtureFindsItsOwnRowAndIsSafeInEveryOther) {
  const std::pair<const char*, std::string_view> fixtures[] = {
      {"snapshot_protocol2.pickle", "pickle"},
      {"profile.pb", "profile"},
      {"dump.pb", "dump"},
      {"trace.csv", "trace"},
      {"rmm.csv", "rmm"},
      {"dump.txtpb", "dump_text"},
      {"perfetto.json", "perfetto"},
      {"snapshot.json", "json"},
      {"tf2.log", "log"},
  };
  for (const auto& [file, name] : fixtures) {
    SCOPED_TRACE(file);
    EXPECT_EQ(FormatOf(Fixture(file)), name);
    for (const FileFormat& format : AllFormats()) {
      Input input(Fixture(file));
      const absl::StatusOr<Document> document = format.read(input);
      if (document.ok() || format.name == name) Checked(document);
    }
  }
}

TEST(Formats, StructureWinsOverAMessageThatItQuotes) {
  const std::string message = "Out of memory while trying to allocate 1000 bytes.";
  EXPECT_EQ(FormatOf(message), "log");
  EXPECT_EQ(FormatOf("action,id,bytes,op\nalloc,1,8," + message), "trace");
  EXPECT_EQ(FormatOf("allocator_name: \"" + message + "\""), "dump_text");
  EXPECT_EQ(FormatOf(R"({"segments": [], "note": ")" + message + "\"}"), "json");
  EXPECT_EQ(FormatOf(R"([{"total_size": 0, "note": ")" + message + "\"}]"), "json");
}

TEST(Formats, AMessageWinsOverAnOpeningThatOnlyResemblesAStructure) {
  const std::string message = "Out of memory while trying to allocate 1000 bytes.";
  EXPECT_EQ(FormatOf("device: cuda\n"), "malformed_dump_text");
  EXPECT_EQ(FormatOf("device: cuda\n" + message), "log");
  EXPECT_EQ(FormatOf(R"([{"text": "fine"}])"), "other_json");
  EXPECT_EQ(FormatOf(R"([{"text": ")" + message + "\"}]"), "log");
}

}  // namespace
}  // namespace bfc
