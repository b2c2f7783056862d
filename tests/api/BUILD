load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "interface_test",
    srcs = ["interface_test.cc"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)
