load("//tools/build:rules.bzl", "bfc_library")

# Later layers see only the Platform interface.
package(default_visibility = [
    "//allocator/platform:__subpackages__",
    "//tests:__subpackages__",
])

bfc_library(
    name = "host",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//allocator/base",
        "//allocator/include:types",
        "//allocator/platform:interface",
        "//allocator/platform/simulated",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/strings",
    ],
)
