load("//tools/build:rules.bzl", "bfc_library", "if_cuda")

package(default_visibility = ["//:above_allocator"])

bfc_library(
    name = "cuda_backing",
    srcs = ["cuda_backing.cc"],
    hdrs = ["cuda_backing.h"],
    local_defines = if_cuda(["BFC_WITH_CUDA"]),
    deps = [
        ":backing",
        "//allocator/base",
        "//allocator/include:types",
    ] + if_cuda(["//cuda"]),
)

bfc_library(
    name = "backing",
    srcs = [
        "host_backing.cc",
        "host_reservation.cc",
        "host_reservation.h",
        "simulated_backing.cc",
    ],
    hdrs = [
        "host_backing.h",
        "memory_access.h",
        "simulated_backing.h",
    ],
    deps = [
        "//allocator/base",
        "//allocator/include:types",
        "@com_google_absl//absl/strings",
    ],
)
