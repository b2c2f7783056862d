load("//tools/build:rules.bzl", "bfc_library", "if_cuda")

package(default_visibility = ["//:above_allocator"])

bfc_library(
    name = "cuda_timeline",
    srcs = ["cuda_timeline.cc"],
    hdrs = ["cuda_timeline.h"],
    local_defines = if_cuda(["BFC_WITH_CUDA"]),
    deps = [
        "//allocator/base",
        "//allocator/include:types",
    ] + if_cuda(["//cuda"]),
)

bfc_library(
    name = "streams",
    srcs = [
        "fence_manager.cc",
        "stream_table.cc",
    ],
    hdrs = [
        "fence_manager.h",
        "simulated_timeline.h",
        "stream_table.h",
        "tracked_stream.h",
    ],
    deps = [
        "//allocator/base",
        "//allocator/include:types",
        "@com_google_absl//absl/functional:function_ref",
    ],
)
