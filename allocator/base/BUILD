load("//allocator:layers.bzl", "layers_after")
load("//tools/build:rules.bzl", "bfc_library")

# Small pieces that know nothing of allocation, for every layer above them.
package(default_visibility = layers_after("base") + [
    "//bench:__subpackages__",
    "//cuda:__pkg__",
    "//tools:__subpackages__",
])

bfc_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    deps = [
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@utfcpp",
    ],
)

exports_files(
    ["spin_lock.cc"],
    visibility = ["//tests/model:__pkg__"],
)
