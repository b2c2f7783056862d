// Statistics, and every field of a dump.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "allocator/base/text.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::HasSubstr;

// A hole of 1 KiB, a labelled block of 5 KiB, a pending free of 256 B and the rest of 1 MiB.
std::unique_ptr<BfcAllocator> MakeSample() {
  auto allocator = MakeQuiet("backing=simulated,name=sample,growth=fixed,limit=1MiB,capacity=1GiB,history=4");
  void* hole = Must(allocator->Allocate(1000));
  {
    const ScopedLabel outer("outer", 3);
    const ScopedLabel inner("conv");
    Must(allocator->Allocate(5000));
  }
  EXPECT_OK(allocator->Deallocate(Must(allocator->Allocate(1)), Stream()));
  EXPECT_OK(allocator->Deallocate(hole));
  return allocator;
}

TEST(Dump, FillsEveryField) {
  setenv("RANK", "5", 1);
  proto::MemoryDump dump = MakeSample()->RecordMemoryMap();
  unsetenv("RANK");

  ASSERT_EQ(dump.bin_summary_size(), 21);
  EXPECT_EQ(dump.bin_summary(4).ShortDebugString(),
            "bin: 4 total_bytes_in_use: 5120 total_bytes_in_bin: 5120 total_chunks_in_use: 1 total_chunks_in_bin: 1");
  EXPECT_EQ(dump.bin_summary(11).ShortDebugString(), "bin: 11 total_bytes_in_bin: 1042176 total_chunks_in_bin: 1");
  EXPECT_EQ(dump.process().pid(), getpid());
  EXPECT_EQ(dump.process().rank(), 5);
  EXPECT_NE(dump.process().host(), "");
  EXPECT_FLOAT_EQ(dump.stats().fragmentation_metric(), 1024.0 / (1024 + 1042176));

  const uint64_t base = dump.region(0).address();
  for (proto::MemChunk& chunk : *dump.mutable_chunk()) chunk.set_address(chunk.address() - base);
  dump.mutable_region(0)->clear_address();
  dump.mutable_stats()->clear_fragmentation_metric();
  dump.clear_bin_summary();
  dump.clear_process();
  EXPECT_EQ(dump.ShortDebugString(),
            "allocator_name: \"sample\" "
            "chunk { size: 1024 bin: 2 } "
            "chunk { address: 1024 size: 5120 requested_size: 5000 bin: -1 op_name: \"conv\" action_count: 2 "
            "in_use: true step_id: 3 } "
            "chunk { address: 6144 size: 256 freed_at_count: 4 hold: HOLD_STREAM } "
            "chunk { address: 6400 size: 1042176 bin: 11 } "
            "snap_shot { action_count: 2 size: 6144 } snap_shot { action_count: 3 size: 6400 } "
            "snap_shot { action_count: 4 size: 6144 } snap_shot { action_count: 5 size: 5120 } "
            "stats { num_allocs: 3 bytes_in_use: 5120 peak_bytes_in_use: 6400 largest_alloc_size: 5120 "
            "pool_bytes: 1048576 peak_pool_bytes: 1048576 largest_free_block_bytes: 1042176 pending_bytes: 256 } "
            "format_version: 1 limit_bytes: 1048576 region { size: 1048576 } "
            "device { total_bytes: 1073741824 free_bytes: 1072693248 } "
            "backing: \"simulated\" growth: \"fixed\" split: \"exact\" action_count: 5 snap_shots_overwritten: 1");
}

TEST(Dump, TheFileHoldsTheSameMessage) {
  const ScratchDir dir;
  const auto allocator = MakeSample();
  ASSERT_OK(allocator->DumpMemoryMap(dir.path() + "/map.pb"));
  proto::MemoryDump recorded = allocator->RecordMemoryMap();
  const proto::MemoryDump read = ReadDump(dir.path() + "/map.pb");
  recorded.mutable_process()->set_unix_micros(read.process().unix_micros());
  EXPECT_EQ(read.SerializeAsString(), recorded.SerializeAsString());
}

TEST(Dump, UnbackedSpaceIsNotAChunk) {
  const auto allocator = MakeQuiet("backing=simulated,limit=1GiB");
  Must(allocator->Allocate(kMiB));
  void* middle = Must(allocator->Allocate(10 * kMiB));
  Must(allocator->Allocate(kMiB));
  ASSERT_OK(allocator->Deallocate(middle));
  EXPECT_EQ(Must(allocator->Trim()), 8 * kMiB);
  const proto::MemoryDump dump = allocator->RecordMemoryMap();
  EXPECT_EQ(dump.region_size(), 2);
  ASSERT_EQ(dump.chunk_size(), 4);
  for (const proto::MemChunk& chunk : dump.chunk()) EXPECT_EQ(chunk.size(), kMiB);
  EXPECT_EQ(allocator->GetStats().largest_free_block_bytes, kMiB);
}

TEST(Dump, AFailedWriteLeavesTheOldFileAndNoOther) {
  const ScratchDir dir;
  const std::string path = dir.path() + "/map.pb";
  const auto allocator = MakeSample();
  ASSERT_OK(allocator->DumpMemoryMap(path));
  Must(allocator->Allocate(1));

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tiny = {16, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const absl::Status status = allocator->DumpMemoryMap(path);
  setrlimit(RLIMIT_FSIZE, &usual);

  EXPECT_THAT(MessageOf(status), HasSubstr("File too large"));
  EXPECT_THAT(dir.Files(), testing::ElementsAre(path));
  EXPECT_EQ(ReadDump(path).stats().num_allocs(), 3);
  EXPECT_THAT(MessageOf(allocator->DumpMemoryMap(dir.path())), HasSubstr("Is a directory"));
  EXPECT_THAT(MessageOf(allocator->DumpMemoryMap(dir.path() + "/no/map.pb")), HasSubstr("No such file"));
}

TEST(Stats, ClearingKeepsThePresentAndTheIds) {
  const auto allocator = MakeSample();
  EXPECT_EQ(allocator->GetStats().num_frees, 2);
  allocator->ClearStats();
  EXPECT_EQ(Must(allocator->AllocationId(Must(allocator->Allocate(300)))), 4);
  const Stats stats = allocator->GetStats();
  EXPECT_EQ(stats.num_allocs, 1);
  EXPECT_EQ(stats.num_frees, 0);
  EXPECT_EQ(stats.chunks_in_use, 2);
  EXPECT_EQ(stats.peak_bytes_in_use, 5120 + 512);
  EXPECT_EQ(stats.largest_alloc_size, 512);
  EXPECT_EQ(stats.pending_bytes, 256);
  EXPECT_EQ(stats.bytes_limit, kMiB);
}

TEST(Text, SizesReadAsPeopleWriteThem) {
  EXPECT_EQ(FormatBytes(0), "0 B");
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(1280 * kMiB), "1.25 GiB");
  EXPECT_EQ(FormatBytes(UINT64_MAX), "16 EiB");
  EXPECT_EQ(ValidUtf8("a\xc0\x80\xed\xa0\x80"), "a\ufffd\ufffd\ufffd\ufffd\ufffd");
  EXPECT_EQ(ValidUtf8("\u00e9\u00e9", 3), "\u00e9");
}

}  // namespace
}  // namespace bfc
