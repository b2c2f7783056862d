// Chooses the file that a trace is saved to, so that ranks and allocators do not overwrite one another's.
//
// Every function is thread-safe and takes no lock.
#ifndef BFC_ALLOCATOR_TRACE_TRACE_PATH_H_
#define BFC_ALLOCATOR_TRACE_TRACE_PATH_H_

#include <string>

#include "absl/status/statusor.h"

namespace bfc {

// Turns the user's `destination` into an absolute path, and checks that it can be written, so that a mistake shows
// before the program has done its work. A `destination` that ends in ".pb" is the file itself. Any other is an XProf
// log folder: this creates a run's folder inside it, and picks a file name that no other process or allocator uses.
absl::StatusOr<std::string> PrepareTracePath(const std::string& destination, const std::string& allocator_name);

// Inserts the job's rank, if there is one, and `number`, if it is over 1: "t.xplane.pb" becomes "t.rank3.2.xplane.pb".
// `path` must end in ".pb".
std::string NumberedTracePath(const std::string& path, int number);

// NumberedTracePath, where the number counts this process's calls with the same `path`. It is needed because
// BFC_OPTIONS gives the same path to every allocator of every rank.
std::string ReserveTracePath(const std::string& path);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_TRACE_TRACE_PATH_H_
