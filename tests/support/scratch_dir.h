// A folder that lasts for one test.
#ifndef BFC_TESTS_SUPPORT_SCRATCH_DIR_H_
#define BFC_TESTS_SUPPORT_SCRATCH_DIR_H_

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "bfc/proto/memory_dump.pb.h"
#include "gtest/gtest.h"

namespace bfc {

class ScratchDir {
 public:
  ScratchDir() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~ScratchDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  std::vector<std::string> Files() const {
    std::vector<std::string> files;
    for (const auto& entry : std::filesystem::directory_iterator(path_)) files.push_back(entry.path());
    std::sort(files.begin(), files.end());
    return files;
  }

 private:
  std::string path_ = testing::TempDir() + "/bfc-XXXXXX";
};

inline proto::MemoryDump ReadDump(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  proto::MemoryDump dump;
  EXPECT_TRUE(file.is_open() && dump.ParseFromIstream(&file)) << path;
  return dump;
}

}  // namespace bfc

#endif  // BFC_TESTS_SUPPORT_SCRATCH_DIR_H_
