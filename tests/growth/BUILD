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

bfc_test(
    name = "grower_test",
    srcs = ["grower_test.cc"],
    tags = ["one_thread"],
    deps = [
        "//allocator/base",
        "//allocator/growth",
        "//allocator/platform/simulated",
        "//allocator/state",
    ],
)
