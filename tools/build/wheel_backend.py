"""The build backend that pip calls: Bazel makes the native files, hatchling the wheel, and auditwheel bundles the
libraries that they need. The package uses ctypes, so one wheel serves every Python 3."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling import build as hatchling
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

build_sdist = hatchling.build_sdist


class NativeFiles(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="bfc-wheel-")
        # pip's isolation would reach into the Python environments that the set-up may make.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run(["bash", "tools/build/wheel_native.sh", self._folder.name], env=environment, check=True)
        build_data["force_include"][self._folder.name] = "bfc/_lib"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    if sys.platform != "linux":
        raise SystemExit("bfc runs only on Linux")
    with tempfile.TemporaryDirectory(prefix="bfc-wheel-") as scratch:
        plain = Path(scratch, hatchling.build_wheel(scratch, config_settings))
        repaired = Path(scratch, "repaired")
        subprocess.run([sys.executable, "-m", "auditwheel", "repair", "-w", repaired, plain], check=True)
        (wheel,) = repaired.iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name
