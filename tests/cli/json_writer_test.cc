// What JsonWriter promises on top of RapidJSON: printable output for any bytes, exact integers, and streaming.
#include "tools/cli/json/json_writer.h"

#include <string>

#include "gtest/gtest.h"

namespace bfc {
namespace {

struct StringSink {
  void Write(std::string_view piece) { text += piece; }

  std::string text;
};

// The JSON for `value`, without the object that has to surround it.
template <typename T>
std::string ToJson(const T& value) {
  StringSink sink;
  JsonWriter json(sink);
  json.Object([&] { json.Member("v", value); });
  return sink.text.substr(sizeof(R"({"v":)") - 1, sink.text.size() - (sizeof("{\"v\":}\n") - 1));
}

TEST(JsonWriterTest, KeepsEveryDigitOf64BitIntegers) {
  EXPECT_EQ(ToJson(UINT64_MAX), "18446744073709551615");
  EXPECT_EQ(ToJson(INT64_MIN), "-9223372036854775808");
  EXPECT_EQ(ToJson(std::optional<uint64_t>()), "null");
}

TEST(JsonWriterTest, EscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(ToJson(std::string("\x1b[m\x7f\n\"\\") + '\0'), R"("\u001B[m\u007f\n\"\\\u0000")");
  EXPECT_EQ(ToJson("\xc2\x9b\xe2\x80\xa8\xf0\x9f\x98\x80"), R"("\u009B\u2028\uD83D\uDE00")");
  EXPECT_EQ(ToJson(std::string_view()), R"("")");
}

TEST(JsonWriterTest, ReplacesBytesThatAreNotUtf8) {
  EXPECT_EQ(ToJson("x\xffy"), R"("x\uFFFDy")");
  EXPECT_EQ(ToJson("cut \xf0"), R"("cut \uFFFD")");
}

TEST(JsonWriterTest, StreamsALongListWithOneElementOnEachLine) {
  StringSink sink;
  JsonWriter json(sink);
  std::string expected = R"({"v":[)";
  json.Object([&] {
    json.Key("v").List([&] {
      for (int i = 0; i < 100'000; ++i) {
        json.BreakLine();
        json.Value(i);
        expected += (i == 0 ? "\n" : ",\n") + std::to_string(i);
      }
      EXPECT_GT(sink.text.size(), expected.size() / 2);
    });
  });
  EXPECT_TRUE(sink.text == expected + "]}\n");
}

}  // namespace
}  // namespace bfc
