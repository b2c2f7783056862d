load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "labels_test",
    srcs = ["labels_test.cc"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)
