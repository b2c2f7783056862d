load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "growth_test",
    srcs = ["growth_test.cc"],
    deps = ["//tests/support:test_util"],
)

bfc_test(
    name = "page_use_test",
    srcs = ["page_use_test.cc"],
    tags = ["one_thread"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)
