// A paged host pool leaves the process its kernel mappings, however its pages are scattered.
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/test_util.h"

namespace bfc {
namespace {

// Far below the default vm.max_map_count, which a machine may have raised.
constexpr int64_t kFewMappings = 2000;

int64_t CountMappings() {
  std::ifstream maps("/proc/self/maps");
  int64_t count = 0;
  for (std::string line; std::getline(maps, line);) ++count;
  return count;
}

class Mappings : public testing::Test {
 protected:
  char* TakePage(uint64_t alignment = 0) {
    return static_cast<char*>(Must(pool_->Allocate(page_, {.alignment = alignment})));
  }

  bool IsResident(char* page) const {
    unsigned char state = 0;
    return mincore(page, page_, &state) == 0 && (state & 1) != 0;
  }

  const uint64_t page_ = sysconf(_SC_PAGESIZE);
  const int64_t at_start_ = CountMappings();
  const std::unique_ptr<BfcAllocator> pool_ =
      MakeQuiet("growth=paged,page=" + std::to_string(page_) + ",limit=" + std::to_string(page_ << 18));
};

TEST_F(Mappings, ATrimOfEveryOtherPageUsesFew) {
  std::vector<char*> pages(200'000);
  for (char*& page : pages) page = TakePage();
  // These come from both the start and the end of the trim.
  const auto is_watched = [&](size_t i) { return i < 2048 || i >= pages.size() - 2048; };
  for (size_t i = 0; i < pages.size(); ++i) {
    if (is_watched(i)) *pages[i] = 1;
    if (i % 2 == 0) {
      ASSERT_OK(pool_->Deallocate(pages[i]));
    }
  }
  EXPECT_EQ(Must(pool_->Trim()), pages.size() / 2 * page_);
  ASSERT_LT(CountMappings() - at_start_, kFewMappings);
  std::thread([] {}).join();

  // A first touch must not bring back its trimmed neighbours as part of a huge page.
  *pages[100'001] = 1;
  EXPECT_FALSE(IsResident(pages[100'000]));
  for (size_t i = 0; i < pages.size(); i += 2) {
    ASSERT_TRUE(!is_watched(i) || (!IsResident(pages[i]) && *pages[i + 1] == 1)) << i;
  }
  for (size_t i = 0; i < pages.size(); i += 2) {
    pages[i] = TakePage();
    if (is_watched(i)) *pages[i] = 2;
  }
  for (char* page : pages) ASSERT_OK(pool_->Deallocate(page));
  Must(pool_->Trim());
  EXPECT_LT(CountMappings() - at_start_, 100);
  *TakePage() = 3;
}

TEST_F(Mappings, PagesThatAreTakenFarApartUseFew) {
  for (int i = 0; i < 4000; ++i) *TakePage(4 * page_) = 1;
  EXPECT_LT(CountMappings() - at_start_, kFewMappings);
  EXPECT_EQ(pool_->GetStats().pool_bytes, 4000 * page_);
}

}  // namespace
}  // namespace bfc
