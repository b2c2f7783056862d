load("//tools/build:rules.bzl", "HOT_COPTS", "bfc_library")

package(default_visibility = ["//:__pkg__"])

exports_files(["libbfc.lds"])

exports_files(
    ["libbfc.symbols"],
    visibility = ["//tests/adapters:__pkg__"],
)

bfc_library(
    name = "c_abi",
    srcs = [
        "c_abi.cc",
        "c_hooks.cc",
        "c_hooks.h",
        "c_structs.h",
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

bfc_library(
    name = "cxx_bridge",
    hdrs = ["cxx_bridge.h"],
    deps = [
        "//allocator:serialized",
        "//allocator/include:c",
        "//allocator/include:without_messages",
        "@com_google_absl//absl/base:config",
    ],
)

bfc_library(
    name = "cxx_bridge_table",
    srcs = ["cxx_bridge_table.cc"],
    local_defines = ["BFC_INTERNAL_NO_PROTOBUF"],
    deps = [
        ":cxx_bridge",
        "//allocator:pool",
        "//allocator:without_messages",
    ],
    alwayslink = True,
)

bfc_library(
    name = "cxx_bridge_calls",
    srcs = [
        "cxx_bridge_calls.cc",
        "cxx_old_symbols.cc",
        "//allocator:messages.cc",
    ],
    deps = [
        ":cxx_bridge",
        "//allocator/include:allocator",
    ],
    alwayslink = True,
)
