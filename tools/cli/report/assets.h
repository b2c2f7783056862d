// The report's page: the files under page/, which embed.sh joins into one HTML document at build time. Constants only.
#ifndef BFC_TOOLS_CLI_REPORT_ASSETS_H_
#define BFC_TOOLS_CLI_REPORT_ASSETS_H_

#include <string_view>

namespace bfc {

// A report is the first of these, then the <script> elements that hold its data, then the second.
extern const std::string_view kPageBeforeData;
extern const std::string_view kPageAfterData;

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_REPORT_ASSETS_H_
