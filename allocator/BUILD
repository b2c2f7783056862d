load("//tools/build:rules.bzl", "HOT_COPTS", "bfc_library")

bfc_library(
    name = "pool",
    srcs = glob(
        ["*.cc"],
        exclude = ["allocator.cc"],
    ),
    hdrs = glob(["*.h"]),
    copts = HOT_COPTS,
    visibility = ["//allocator/adapters:__pkg__"],
    deps = [
        "//allocator/backing",
        "//allocator/backing:cuda_backing",
        "//allocator/base",
        "//allocator/core",
        "//allocator/dump",
        "//allocator/growth",
        "//allocator/history",
        "//allocator/include:types",
        "//allocator/streams",
        "//allocator/streams:cuda_timeline",
        "//allocator/trace:recording",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
    ],
)

bfc_library(
    name = "allocator",
    srcs = ["allocator.cc"],
    copts = HOT_COPTS,
    visibility = ["//:__pkg__"],
    deps = [
        ":pool",
        "//allocator/include:allocator",
    ],
)
