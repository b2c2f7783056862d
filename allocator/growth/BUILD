load("//allocator:layers.bzl", "layers_after")
load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = layers_after("growth"))

bfc_library(
    name = "growth",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//allocator/base",
        "//allocator/core",
        "//allocator/include:types",
        "//allocator/options",
        "//allocator/state",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)
