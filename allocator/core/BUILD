load("//allocator:layers.bzl", "layers_after")
load("//tools/build:rules.bzl", "FAST_PATH_COPTS", "bfc_library")

package(default_visibility = layers_after("core"))

bfc_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = FAST_PATH_COPTS,
    deps = [
        "//allocator/base",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ],
)
