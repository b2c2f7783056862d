// Each thing that keeps a label from being reclaimed, with no pool involved. labels_test.cc has the same through pools.
#include "allocator/history/label_sweeper.h"

#include <cstdint>
#include <optional>
#include <string>

#include "allocator/history/labels.h"
#include "bfc/label.h"
#include "gtest/gtest.h"

namespace bfc {
namespace {

// Makes enough labels for several whole sweeps.
void Sweep() {
  static uint64_t serial = 0;
  for (int i = 0; i < 30'000; ++i) const ScopedLabel label(std::to_string(serial++));
}

// The id of a new label that has no hold.
uint32_t Unheld(const char* name) {
  const ScopedLabel label(name);
  return thread_owner.label;
}

class Sweeps : public testing::Test {
 protected:
  // A process's first labels are never reclaimed, and would prove nothing.
  static void SetUpTestSuite() { Sweep(); }
};

TEST_F(Sweeps, AHoldOrAPinKeepsALabel) {
  const Label immortal("immortal");
  const uint32_t id = Unheld("held");
  HeldLabel held = HoldLabel(id);
  Sweep();
  EXPECT_EQ(LabelName(id), "held");
  held = HeldLabel();
  Sweep();
  EXPECT_EQ(LabelName(id), "");
  EXPECT_EQ(HoldLabel(id).id(), 0);
  EXPECT_EQ(immortal.name(), "immortal");
}

TEST_F(Sweeps, ASourceKeepsALabelAndAReaderKeepsItLonger) {
  const uint32_t id = Unheld("stored");
  std::optional<LabelSource> source([id](LabelSlice& slice) {
    slice.ids[0] = id;
    return ScanResult::kDone;
  });
  Sweep();
  EXPECT_EQ(LabelName(id), "stored");
  {
    const LabelReadGuard reader;
    source.reset();
    Sweep();
    EXPECT_EQ(LabelName(id), "stored");
  }
  Sweep();
  EXPECT_EQ(LabelName(id), "");
}

#ifndef NDEBUG
using SweepsDeathTest = Sweeps;

TEST_F(SweepsDeathTest, DroppingAHoldThatWasNeverTakenIsAsserted) {
  EXPECT_DEATH(LabelTable::DropHold(Unheld("not held")), "holds");
}
#endif

}  // namespace
}  // namespace bfc
