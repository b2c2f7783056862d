load("//allocator:layers.bzl", "layers_after")
load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = layers_after("dump") + ["//tools/cli:__subpackages__"])

bfc_library(
    name = "dump",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//allocator/base",
        "//allocator/include:types",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)
