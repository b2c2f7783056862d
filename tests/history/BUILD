load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "labels_test",
    srcs = ["labels_test.cc"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)

bfc_test(
    name = "rings_test",
    srcs = ["rings_test.cc"],
    deps = ["//allocator/history"],
)

bfc_test(
    name = "label_sweeper_test",
    srcs = ["label_sweeper_test.cc"],
    deps = ["//allocator/history"],
)
