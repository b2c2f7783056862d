load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "scan_test",
    srcs = ["scan_test.cc"],
    deps = [
        "//allocator/core",
        "//tests/support:test_util",
    ],
)
