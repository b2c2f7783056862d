load("//tools/build:rules.bzl", "bfc_library", "bfc_test")

bfc_library(
    name = "test_heap",
    testonly = True,
    hdrs = ["test_heap.h"],
    deps = [
        "//allocator/core",
        "@com_google_googletest//:gtest",
    ],
)

[
    bfc_test(
        name = name,
        srcs = [name + ".cc"],
        deps = [
            ":test_heap",
            "//allocator/base",
            "//allocator/core",
        ],
    )
    for name in [
        "containers_test",
        "heap_test",
        "placement_test",
        "reference_test",
        "scan_test",
    ]
]
