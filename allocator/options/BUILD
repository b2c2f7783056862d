load("//allocator:layers.bzl", "layers_after")
load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = layers_after("options"))

bfc_library(
    name = "options",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//allocator/base",
        "//allocator/core",
        "//allocator/dump",
        "//allocator/include:types",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)
