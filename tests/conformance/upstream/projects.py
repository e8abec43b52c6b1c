"""Installs Paddle's projects, and runs commands beside them.

`python -m tests.conformance.upstream.projects` installs them and prints their folders.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from tests.conformance import ROOT

HOME = Path(os.environ.get("ASYNCREADER_UPSTREAM", Path(sys.prefix, "paddle-projects")))
# Later releases of paddleclas have neither the data package nor the engine.
RELEASES = {
    "paddleclas": ("paddleclas==2.4.2", "paddleclas"),
    "paddleocr": ("paddleocr==3.7.0 --no-binary paddleocr", "paddleocr-3.7.0"),
    "paddlevideo": ("ppvideo==2.3.1", "ppvideo"),
}
# For formulas, key information and a few research models. They need older releases of packages
# that the other tests use, so they have a folder of their own.
OLDER = """
    aistudio_sdk==0.2.6 albucore==0.0.13 albumentations==1.4.10 colorama==0.4.6 colorlog==6.12.0
    datasets==3.6.0 fasttext_wheel==0.9.2 huggingface_hub==0.36.0 jieba==0.42.1 paddlenlp==2.8.1
    prettytable==3.19.0 sentencepiece==0.2.3 seqeval==1.2.2 tomli==2.5.0 wcwidth==0.9.6
"""


@contextlib.contextmanager
def _staged(folder, inner):
    """An empty folder, in which `inner` becomes `folder`."""
    HOME.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        yield scratch
        with contextlib.suppress(OSError):  # Another process was quicker.
            Path(scratch, inner).rename(folder)


def _pip(command, *arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", command, "-q", "--no-deps", *arguments], check=True
    )


def older_packages():
    if not (folder := HOME / f"older-{zlib.crc32(OLDER.encode()):x}").is_dir():
        with _staged(folder, "all") as scratch:
            _pip("install", "--no-compile", "--target", f"{scratch}/all", *OLDER.split())
    return folder


def installed(project):
    """The folder that a clone would be. Their pins are left out: see the `conformance` extra."""
    release, inner = RELEASES[project]
    if not (folder := HOME / release.split()[0].replace("==", "-")).is_dir():
        with _staged(folder, inner) as scratch:
            _pip("download", "-d", scratch, *release.split())
            [archive] = Path(scratch).iterdir()
            shutil.unpack_archive(archive, scratch, "zip" if archive.suffix == ".whl" else None)
    return folder


def start(folders, *arguments, cwd, **variables):
    """In a session of its own, since upstream's signal handlers kill the process group."""
    paths = os.pathsep.join(map(str, [*folders, ROOT, ROOT / "plugins"]))
    variables |= {"PYTHONPATH": paths, "NO_ALBUMENTATIONS_UPDATE": "1", "OMP_NUM_THREADS": "1"}
    variables["PPNLP_HOME"] = str(cwd)
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(*processes):
    """What each printed. All must succeed."""
    try:
        outputs = [process.communicate(timeout=280)[0] for process in processes]
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    for process, output in zip(processes, outputs, strict=True):
        assert process.returncode == 0, output[-6000:]
    return outputs


if __name__ == "__main__":
    print(*map(installed, RELEASES), older_packages(), sep="\n")
