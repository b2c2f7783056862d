load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "dump_test",
    srcs = ["dump_test.cc"],
    deps = ["//tests/support:test_util"],
)
