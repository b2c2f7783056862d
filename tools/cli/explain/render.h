// An explanation as text for people, or as JSON. A fact that is not known is left out, or null.
#ifndef BFC_TOOLS_CLI_EXPLAIN_RENDER_H_
#define BFC_TOOLS_CLI_EXPLAIN_RENDER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/console/console.h"
#include "tools/cli/explain/explanation.h"
#include "tools/cli/json/json_writer.h"

namespace bfc {

// `top` is the most rows in each list, apart from that of `chunks`.
void WriteExplanation(const Explanation& explanation, uint64_t top, Console& console);
// A row for each, with one perhaps marked as odd.
void WriteOverview(std::span<const Explanation> explanations, std::optional<size_t> odd, Console& console);
void WriteExplanation(const Explanation& explanation, JsonWriter& json);

// The headline, the causes and the advice.
std::vector<std::string> Summarize(const Explanation& explanation);

std::string ShownOwner(const std::string& name);
std::string_view StateName(ChunkState state);

// What the device's other users hold.
std::optional<uint64_t> BytesOutsidePool(const Explanation& explanation);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_EXPLAIN_RENDER_H_
