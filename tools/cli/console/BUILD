load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = ["//:above_allocator"])

bfc_library(
    name = "console",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//allocator/base",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ],
)
