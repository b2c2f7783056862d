load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "soak_test",
    srcs = ["soak_test.cc"],
    tags = ["slow"],
    deps = ["//tests/support:test_util"],
)
