load("//tools/build:rules.bzl", "bfc_test")

bfc_test(
    name = "option_mistakes_test",
    srcs = ["option_mistakes_test.cc"],
    tags = ["one_thread"],
    deps = [
        "//:bfc_c",
        "//tests/support:test_util",
    ],
)
