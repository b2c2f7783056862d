load("//tools/build:rules.bzl", "HOT_COPTS", "bfc_library")

exports_files(
    ["messages.cc"],
    visibility = ["//allocator/adapters:__pkg__"],
)

bfc_library(
    name = "pool",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "allocator.cc",
            "messages.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["serialized.h"],
    ),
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
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
    ],
)

bfc_library(
    name = "serialized",
    hdrs = ["serialized.h"],
    visibility = ["//allocator/adapters:__pkg__"],
    deps = [
        "//allocator/include:types",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
    ],
)

bfc_library(
    name = "without_messages",
    srcs = ["allocator.cc"],
    copts = HOT_COPTS,
    local_defines = ["BFC_INTERNAL_NO_PROTOBUF"],
    visibility = ["//allocator/adapters:__pkg__"],
    deps = [
        ":pool",
        ":serialized",
        "//allocator/include:without_messages",
    ],
)

bfc_library(
    name = "allocator",
    srcs = ["messages.cc"],
    visibility = ["//:__pkg__"],
    deps = [
        ":serialized",
        ":without_messages",
        "//allocator/include:allocator",
    ],
)
