load("//tools/build:rules.bzl", "bfc_library", "bfc_test")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

bfc_library(
    name = "test_util",
    hdrs = [
        "model_timeline.h",
        "scratch_dir.h",
        "test_util.h",
    ],
    deps = [
        "//:bfc",
        "//allocator/base",
        "@com_google_googletest//:gtest",
    ],
)

bfc_library(
    name = "reference_heap",
    hdrs = ["reference_heap.h"],
    deps = ["//:bfc"],
)

bfc_library(
    name = "backing_suite",
    srcs = ["backing_suite.cc"],
    hdrs = ["backing_suite.h"],
    deps = [
        ":reference_heap",
        ":test_util",
    ],
    alwayslink = True,
)

bfc_test(
    name = "backings_test",
    srcs = ["backings_test.cc"],
    deps = [
        ":backing_suite",
        ":test_util",
    ],
)

bfc_test(
    name = "counter_test",
    srcs = ["counter_test.cc"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)

bfc_test(
    name = "debug_test",
    srcs = ["debug_test.cc"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)

bfc_test(
    name = "two_ended_test",
    srcs = ["two_ended_test.cc"],
    tags = ["one_thread"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)

bfc_test(
    name = "dump_test",
    srcs = ["dump_test.cc"],
    deps = [
        ":test_util",
        "//allocator/history",
    ],
)

bfc_test(
    name = "failure_test",
    srcs = ["failure_test.cc"],
    deps = [":test_util"],
)

bfc_test(
    name = "growth_test",
    srcs = ["growth_test.cc"],
    deps = [":test_util"],
)

bfc_test(
    name = "real_trace_test",
    srcs = ["real_trace_test.cc"],
    data = ["//bench:traces/moe_train.csv.gz"],
    tags = ["one_thread"],
    deps = [
        ":test_util",
        "//bench:load_workload",
    ],
)

bfc_test(
    name = "interface_test",
    srcs = ["interface_test.cc"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)

bfc_test(
    name = "streams_test",
    srcs = ["streams_test.cc"],
    tags = ["one_thread"],
    deps = [":test_util"],
)

bfc_test(
    name = "home_stream_test",
    srcs = ["home_stream_test.cc"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)

bfc_test(
    name = "page_use_test",
    srcs = ["page_use_test.cc"],
    tags = ["one_thread"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)

bfc_test(
    name = "scan_test",
    srcs = ["scan_test.cc"],
    deps = [
        ":test_util",
        "//allocator/core",
    ],
)

bfc_test(
    name = "trace_test",
    srcs = ["trace_test.cc"],
    deps = [
        ":test_util",
        "//:bfc_c",
        "//allocator/trace:recording",
        "//allocator/trace:xspace_reader",
    ],
)

bfc_test(
    name = "nested_callbacks_test",
    srcs = ["nested_callbacks_test.cc"],
    tags = ["one_thread"],
    deps = [":test_util"],
)

bfc_test(
    name = "option_mistakes_test",
    srcs = ["option_mistakes_test.cc"],
    tags = ["one_thread"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)

bfc_test(
    name = "system_memory_test",
    srcs = ["system_memory_test.cc"],
    tags = ["one_thread"],
    deps = [":test_util"],
)

bfc_test(
    name = "labels_test",
    srcs = ["labels_test.cc"],
    deps = [
        ":test_util",
        "//:bfc_c",
    ],
)
