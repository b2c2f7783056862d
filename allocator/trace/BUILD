load("//allocator:layers.bzl", "layers_after")
load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = layers_after("trace") + ["//tools/cli:__subpackages__"])

bfc_library(
    name = "xspace_writer",
    srcs = [
        "memory_events.cc",
        "xspace_builder.cc",
    ],
    hdrs = [
        "memory_events.h",
        "xspace_builder.h",
        "xvalue.h",
    ],
    deps = [
        "//allocator/base",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
    ],
)

bfc_library(
    name = "recording",
    srcs = [
        "recording.cc",
        "trace_path.cc",
    ],
    hdrs = [
        "recording.h",
        "trace_path.h",
    ],
    deps = [
        ":xspace_writer",
        "//allocator/base",
        "//allocator/dump",
        "//allocator/history",
        "//allocator/include:types",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)
