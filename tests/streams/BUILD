load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "counter_test",
    srcs = ["counter_test.cc"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)

bfc_test(
    name = "streams_test",
    srcs = ["streams_test.cc"],
    tags = ["one_thread"],
    deps = ["//tests/support:test_util"],
)

bfc_test(
    name = "main_stream_test",
    srcs = ["main_stream_test.cc"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)
