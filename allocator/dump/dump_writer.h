// A memory map as a MemoryDump, in memory or on disk.
#ifndef BFC_ALLOCATOR_DUMP_DUMP_WRITER_H_
#define BFC_ALLOCATOR_DUMP_DUMP_WRITER_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "allocator/base/atomic_file.h"
#include "allocator/dump/memory_map.h"

namespace bfc {

inline constexpr uint32_t kDumpFormatVersion = 1;

std::string SerializeMemoryDump(const MemoryMap& map);

// Streams the chunks, so it needs little memory.
absl::Status WriteMemoryDump(const MemoryMap& map, const std::string& path, FileAccess access);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DUMP_DUMP_WRITER_H_
