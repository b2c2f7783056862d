exports_files(
    [
        "gpu_bundle_parts.sh",
        "gpu_bundle_run.sh",
    ],
    visibility = ["//tests/cuda:__pkg__"],
)

config_setting(
    name = "optimised",
    values = {"compilation_mode": "opt"},
    visibility = ["//allocator:__subpackages__"],
)
