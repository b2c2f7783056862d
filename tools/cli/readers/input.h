// Input: one file's content, as the recognizers and the reader see it.
//
// The content is already unwrapped: it has been decompressed, and text with a byte order mark has been converted to
// UTF-8. It has at most kMaxFileBytes. Not thread-safe.
#ifndef BFC_TOOLS_CLI_READERS_INPUT_H_
#define BFC_TOOLS_CLI_READERS_INPUT_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/macros.h"
#include "tools/cli/readers/limits.h"

namespace bfc {

class Input {
 public:
  explicit Input(std::string content) : content_(std::move(content)) { ABSL_ASSERT(content_.size() <= kMaxFileBytes); }
  // Results of Parsed may point into the content, so an Input stays where it is.
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  const std::string& content() const { return content_; }

  // The start of the content, for recognizers whose cost should not grow with the file.
  std::string_view head() const { return std::string_view(content_).substr(0, kHeadBytes); }

  // The result of `kParse(content())`, which is computed on the first call only. A recognizer that has to parse the
  // file shares its work in this way with other recognizers and with the reader.
  template <auto kParse>
  auto& Parsed() {
    using Result = decltype(kParse(content_));
    std::shared_ptr<void>& result = parsed_[reinterpret_cast<const void*>(kParse)];
    if (result == nullptr) result = std::make_shared<Result>(kParse(content_));
    return *static_cast<Result*>(result.get());
  }

  // For a reader that keeps the content. It ends the life of every view and every result of Parsed.
  std::string TakeContent() {
    parsed_.clear();
    return std::exchange(content_, {});
  }

 private:
  static constexpr size_t kHeadBytes = 4096;

  std::string content_;
  std::map<const void*, std::shared_ptr<void>> parsed_;  // By the function that computed each.
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_INPUT_H_
