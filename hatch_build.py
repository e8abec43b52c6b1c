"""What a build finds out: which OpenCV to depend on, and whether the native kernel compiles."""

from __future__ import annotations

import os
import runpy
import site
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags

_BUILD = runpy.run_path(str(Path(__file__).parent / "asyncreader" / "native" / "_build.py"))
# Asking for it where it has no wheel would fail the install.
_ZIGLANG = (
    "ziglang>=0.13; sys_platform in 'linux darwin win32' "
    "and platform_machine in 'x86_64 AMD64 aarch64 arm64 ARM64'"
)
_HEADLESS = "opencv-python-headless"
_OPENCVS = (_HEADLESS, "opencv-contrib-python", "opencv-contrib-python-headless", "opencv-python")


class Dependencies(MetadataHookInterface):
    """OpenCV's four packagings write the same files, so a second one would damage the first."""

    def update(self, metadata: dict[str, Any]) -> None:
        opencv = os.environ.get("ASYNCREADER_OPENCV") or _installed_opencv()
        if opencv not in _OPENCVS:
            raise ValueError(f"ASYNCREADER_OPENCV must be one of {', '.join(_OPENCVS)}.")
        wanted = self.config["dependencies"]
        metadata["dependencies"] = [each.replace(_HEADLESS, opencv) for each in wanted]


def _installed_opencv() -> str:
    # pip builds with the user's interpreter, but takes these folders off its path.
    folders = site.getsitepackages()
    if sys.prefix == sys.base_prefix:
        folders.append(site.getusersitepackages())
    return next(
        (name for name in _OPENCVS if any(distributions(name=name, path=folders))), _HEADLESS
    )


class NativeKernel(BuildHookInterface):
    """If the kernel cannot be built, the package installs without it."""

    def dependencies(self) -> list[str]:
        return [_ZIGLANG] if _BUILD["compiler"]() == _BUILD["ZIG"] else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        editable = version == "editable"
        is_built = (_BUILD["FOLDER"] / _BUILD["library_name"]()).exists()
        if editable and is_built and not {"CC", "CFLAGS"} & os.environ.keys():
            return  # All of a checkout's environments use the same file.
        try:
            library = _BUILD["build"](_BUILD["FOLDER"] if editable else Path(self._scratch.name))
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The native kernel was not built: {error}")
            return
        if not editable:
            build_data["force_include"][str(library)] = f"asyncreader/native/{library.name}"
            build_data["pure_python"] = False
            # It uses nothing of Python's, so it serves every version.
            platform = next(tag for tag in platform_tags() if not tag.startswith(("many", "musl")))
            build_data["tag"] = f"py3-none-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
