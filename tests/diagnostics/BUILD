load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "debug_test",
    srcs = ["debug_test.cc"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)

bfc_test(
    name = "failure_test",
    srcs = ["failure_test.cc"],
    deps = ["//tests/support:test_util"],
)
