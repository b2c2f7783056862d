load("//tools/build:rules.bzl", "bfc_library", "if_cuda")

# All the code that calls the CUDA driver. It knows nothing of pools: of //allocator, it may use only base.
bfc_library(
    name = "cuda",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-ldl",
        "-pthread",
        # The driver holds callbacks into this code, so dlclose must not unmap it.
        "-Wl,-z,nodelete",
    ],
    target_compatible_with = if_cuda(
        [],
        ["//cuda:headers_found"],
    ),
    visibility = [
        "//allocator/platform/cuda:__pkg__",
        "//bench/cuda:__pkg__",
        "//tests/cuda:__subpackages__",
    ],
    deps = [
        "//allocator/base",
        "@bfc_cuda//:headers",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

# No platform has this constraint, so a host-only build skips the targets that require it. The usual
# @platforms//:incompatible cannot be loaded without a download.
constraint_setting(name = "headers")

constraint_value(
    name = "headers_found",
    constraint_setting = ":headers",
    visibility = ["//tests/cuda:__subpackages__"],
)
