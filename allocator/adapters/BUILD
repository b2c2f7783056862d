load("//tools/build:rules.bzl", "HOT_COPTS", "bfc_library")

package(default_visibility = ["//:__pkg__"])

exports_files(["libbfc.lds"])

bfc_library(
    name = "c_abi",
    srcs = [
        "c_abi.cc",
        "c_hooks.cc",
        "c_hooks.h",
        "c_thread_state.cc",
    ],
    hdrs = ["c_errors.h"],
    copts = HOT_COPTS,
    deps = [
        "//allocator:pool",
        "//allocator/base",
        "//allocator/include:c",
        "//allocator/include:types",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/status",
    ],
    alwayslink = True,
)
