load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "state_test",
    srcs = ["state_test.cc"],
    tags = ["one_thread"],
    deps = [
        "//allocator/base",
        "//allocator/core",
        "//allocator/state",
    ],
)
