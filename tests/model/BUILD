load("//tools/build:rules.bzl", "bfc_library", "bfc_test")

bfc_library(
    name = "lock_source",
    testonly = True,
    textual_hdrs = ["//allocator/base:spin_lock.cc"],
)

bfc_test(
    name = "protocols_test",
    srcs = [
        "checker.cc",
        "checker.h",
        "protocols_test.cc",
        "shims.h",
    ],
    # The sanitizers cannot follow the checker's fibers.
    tags = ["nosan"],
    deps = [
        ":lock_source",
        "//allocator/base",
        "//allocator/history",
    ],
)
