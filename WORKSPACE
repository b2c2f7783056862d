workspace(name = "bfc")

load("//tools/build:deps.bzl", "bfc_deps")

bfc_deps()
