load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = ["//:above_allocator"])

bfc_library(
    name = "convert",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//:bfc",
        "//allocator/base",
        "//allocator/trace:xspace_writer",
        "//proto:memory_dump",
        "//tools/cli/console",
        "//tools/cli/json",
        "//tools/cli/readers",
        "//tools/cli/replay",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/container:btree",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_protobuf//:protobuf",
        "@zlib",
    ],
)
