load("//tools/build:rules.bzl", "bfc_test")

package(default_testonly = True)

bfc_test(
    name = "default_test",
    srcs = ["default_test.cc"],
    deps = [
        "//:bfc_c",
        "//tests:test_util",
    ],
)
