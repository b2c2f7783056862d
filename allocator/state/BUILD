load("//allocator:layers.bzl", "layers_after")
load("//tools/build:rules.bzl", "FAST_PATH_COPTS", "bfc_library")

package(default_visibility = layers_after("state"))

bfc_library(
    name = "state",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = FAST_PATH_COPTS,
    deps = [
        "//allocator/base",
        "//allocator/core",
        "//allocator/history",
        "//allocator/include:types",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
    ],
)
