load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "system_memory_test",
    srcs = ["system_memory_test.cc"],
    tags = ["one_thread"],
    deps = ["//tests/support:test_util"],
)
