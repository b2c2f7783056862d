load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = [
    "//:above_allocator",
    "//allocator/trace:__pkg__",
])

bfc_library(
    name = "dump",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//allocator/base",
        "//allocator/include:types",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)
