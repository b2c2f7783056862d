load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "trace_test",
    srcs = ["trace_test.cc"],
    deps = [
        "//:bfc_c",
        "//allocator/trace:recording",
        "//allocator/trace:xspace_reader",
        "//tests/support:test_util",
    ],
)
