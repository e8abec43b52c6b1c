"""Builds the native kernel with the wheel. If that fails, the package installs without it."""

from __future__ import annotations

import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

_BUILD = runpy.run_path(str(Path(__file__).parent / "asyncreader" / "native" / "_build.py"))
# Asking for it where it has no wheel would fail the install.
_ZIGLANG = (
    "ziglang>=0.13; sys_platform in 'linux darwin win32' "
    "and platform_machine in 'x86_64 AMD64 aarch64 arm64 ARM64'"
)


class NativeKernel(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [_ZIGLANG] if _BUILD["compiler"]() == _BUILD["ZIG"] else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        editable = version == "editable"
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
