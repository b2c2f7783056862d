load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "system_memory_test",
    srcs = ["system_memory_test.cc"],
    tags = ["one_thread"],
    deps = ["//tests/support:test_util"],
)

bfc_test(
    name = "locks_test",
    srcs = ["locks_test.cc"],
    deps = ["//allocator/base"],
)
