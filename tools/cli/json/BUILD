load("//tools/build:rules.bzl", "bfc_library")

package(default_visibility = ["//:above_allocator"])

bfc_library(
    name = "json",
    srcs = ["json_writer.cc"],
    hdrs = ["json_writer.h"],
    deps = [
        "//allocator/base",
        "@rapidjson",
    ],
)
