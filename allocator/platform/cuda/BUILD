load("//tools/build:rules.bzl", "bfc_library", "if_cuda")

# Later layers see only the Platform interface.
package(default_visibility = [
    "//allocator/platform:__subpackages__",
    "//tests:__subpackages__",
])

bfc_library(
    name = "cuda",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    local_defines = if_cuda(["BFC_WITH_CUDA"]),
    deps = [
        "//allocator/base",
        "//allocator/include:types",
        "//allocator/platform:interface",
        "//allocator/platform/host",
        "@com_google_absl//absl/status:statusor",
    ] + if_cuda(["//cuda"]),
)
