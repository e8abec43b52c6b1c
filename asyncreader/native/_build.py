"""Compiles the files in `c` into one plain shared library.

`python asyncreader/native/_build.py` builds it in place. The build hook runs this file too, before
any dependency is installed, so it imports only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).parent
C_FOLDER = FOLDER / "c"
ZIG = (sys.executable, "-m", "ziglang", "cc")
# A fused multiply-add rounds once where the libraries round twice.
FLAGS = ("-std=c11", "-O3", "-ffp-contract=off", "-fvisibility=hidden")

_SUFFIX = ".dll" if sys.platform == "win32" else ".so"
_SHARED = ("-shared",) if sys.platform == "win32" else ("-shared", "-fPIC")


def sources() -> list[Path]:
    return sorted(C_FOLDER.glob("*.c"))


def library_name() -> str:
    """Holds a digest of the sources, so that a library built from other ones is never loaded."""
    digest = hashlib.blake2b(digest_size=6)
    for path in sorted(C_FOLDER.glob("*.[ch]")):
        digest.update(path.read_bytes())
    return f"kernel-{digest.hexdigest()}{_SUFFIX}"


def compiler() -> Sequence[str]:
    """The system's C compiler if it works, or else the one in the `ziglang` wheel."""
    system = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe.c")
        probe.write_text("#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n")
        command = [*system, *FLAGS, *_SHARED, probe.name, "-o", f"probe{_SUFFIX}"]
        try:
            subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            return ZIG
    return system


def build(folder: Path = FOLDER) -> Path:
    """Puts the library in `folder`, in place of any older one."""
    command = list(compiler())
    if tuple(command) == ZIG:
        command += ["-mcpu=baseline", "-s"]  # Zig would build for this very processor.
    command += [*FLAGS, *_SHARED, *shlex.split(os.environ.get("CFLAGS", ""))]
    target = folder / library_name()
    # Renamed into place, since a running process may have the old file mapped.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, target.name)
        subprocess.run([*command, *sources(), "-o", built, "-lm"], check=True)
        for old in folder.glob(f"kernel-*{_SUFFIX}"):
            old.unlink()
        return built.replace(target)


if __name__ == "__main__":
    if not (FOLDER / library_name()).exists():
        print(build())
