exports_files(
    [
        "gpu_bundle_parts.sh",
        "gpu_bundle_run.sh",
    ],
    visibility = ["//tests/cuda:__pkg__"],
)
