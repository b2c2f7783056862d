load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = ["//:above_allocator"])

bfc_library(
    name = "replay",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//:bfc",
        "//allocator/base",
        "//allocator/dump",
        "//tools/cli/console",
        "//tools/cli/readers",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)
