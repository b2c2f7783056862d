// Serialises a memory map as a MemoryDump (proto/memory_dump.proto), in memory or to a file.
//
// It writes protobuf's wire format directly, without building a message. The chunks always come last, which lets a
// reader detect a truncated file. These functions keep no state, and may be called from any thread.
#ifndef BFC_ALLOCATOR_DUMP_DUMP_WRITER_H_
#define BFC_ALLOCATOR_DUMP_DUMP_WRITER_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "allocator/base/atomic_file.h"
#include "allocator/dump/memory_map.h"

namespace bfc {

// The `format_version` that every dump carries.
inline constexpr uint32_t kDumpFormatVersion = 1;

std::string SerializeMemoryDump(const MemoryMap& map);

// The file appears whole or not at all. Chunks are written in batches, so a large map needs little extra memory.
absl::Status WriteMemoryDump(const MemoryMap& map, const std::string& path, FileAccess access);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DUMP_DUMP_WRITER_H_
