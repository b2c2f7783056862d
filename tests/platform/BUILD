load("//tools/build:rules.bzl", "bfc_library", "bfc_test")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

bfc_library(
    name = "backing_suite",
    srcs = ["backing_suite.cc"],
    hdrs = ["backing_suite.h"],
    deps = [
        "//tests/support:reference_heap",
        "//tests/support:test_util",
    ],
    alwayslink = True,
)

bfc_test(
    name = "backings_test",
    srcs = ["backings_test.cc"],
    deps = [
        ":backing_suite",
        "//tests/support:test_util",
    ],
)
