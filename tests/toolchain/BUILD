load("//tools/build:rules.bzl", "bfc_library")

package(default_testonly = True)

# check.sh builds these two. The first must compile, and the second must not.
[
    bfc_library(
        name = name,
        srcs = ["mistakes.cc"],
        local_defines = defines,
        tags = ["manual"],
        deps = [
            "//allocator/base",
            "//allocator/growth",
            "//allocator/state",
            "@com_google_absl//absl/base:core_headers",
        ],
    )
    for name, defines in [
        ("right", []),
        (
            "wrong",
            ["BFC_WRONG"],
        ),
    ]
]
