load("//tools/build:rules.bzl", "bfc_library", "bfc_test")

bfc_library(
    name = "command_test",
    testonly = True,
    hdrs = ["command_test.h"],
    data = ["//tools/cli:bfc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest",
        "@nlohmann_json//:json",
    ],
)

bfc_test(
    name = "json_writer_test",
    size = "small",
    srcs = ["json_writer_test.cc"],
    tags = ["one_thread"],
    deps = ["//tools/cli/json"],
)

bfc_test(
    name = "replay_test",
    size = "small",
    srcs = ["replay_test.cc"],
    tags = ["one_thread"],
    deps = [
        ":command_test",
        "//:bfc",
        "//tools/cli/replay",
    ],
)

bfc_test(
    name = "explain_test",
    size = "small",
    srcs = ["explain_test.cc"],
    tags = ["one_thread"],
    deps = [
        ":command_test",
        "//:bfc",
        "//proto:memory_dump",
    ],
)

bfc_test(
    name = "shared_data_test",
    size = "small",
    srcs = ["shared_data_test.cc"],
    tags = ["shared"],
    deps = [
        ":command_test",
        "//proto:memory_dump",
    ],
)
