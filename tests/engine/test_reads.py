"""A chunk's files in one call, natively and in Python, and long files in pieces."""

import errno
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import native, sources
from asyncreader.native import _files

from .support import epoch_of, indices_of, records


@pytest.fixture(params=["native", "python"])
def reading(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(_files, "_read_files", lambda: None)
    else:
        assert _files._read_files() is not None, "build the library: make native"


def test_a_run_of_files(reading, tmp_path):
    for name, size in {"é": 5, "empty": 0, "large": 101, "roomy": 100}.items():
        (tmp_path / name).write_bytes(name[0].encode()[:1] * size)
    paths = [str(tmp_path / name) for name in ("é", "gone", "", "empty", "large", "roomy", "é")]
    progress, first, second = native.ReadProgress(), bytearray(104), bytearray(105)
    run = native.FileRun(paths, 100, progress)
    assert run.read(0, memoryview(first), 1000) == progress.begun == 5
    assert run.read(5, memoryview(second), 2000) == 7
    assert run.status.tolist() == [0, errno.ENOENT, native.NOT_A_FILE, 0, native.TOO_LARGE, 0, 0]
    assert run.spans[[0, 3, 5, 6]].tolist() == [[1000, 5], [1005, 0], [2000, 100], [2100, 5]]
    assert (first.rstrip(b"\0"), second) == (b"\xc3" * 5, b"r" * 100 + b"\xc3" * 5)
    progress.stop = True
    assert run.read(2, memoryview(first), 0) == 2


def test_files_of_any_size_arrive_whole(reading, pool, tmp_path, monkeypatch):
    monkeypatch.setattr("asyncreader.engine.reading.thread_reads.LONG_FILE_BYTES", 300_000)
    monkeypatch.setattr("asyncreader.engine.reading.downloads._PIECE_BYTES", 70_000)
    rng = np.random.default_rng(0)
    contents = [rng.bytes(size) for size in [0, 1, 300_000, 300_001, *2 ** rng.integers(5, 21, 60)]]
    for n, content in enumerate(contents):
        (tmp_path / str(n)).write_bytes(content)
    source = [{"path": tmp_path / str(n)} for n in range(64)]
    batches = epoch_of(ar.Reader(source, batch_size=16, pool=pool))
    assert [data for batch in batches for data in batch["data"]] == contents


def test_a_path_that_cannot_name_a_file_fails_alone(pool, photos):
    source = [{"path": path} for path in (str(photos), "a\0b", "\ud800", 7, str(photos))]
    [batch] = epoch_of(ar.Reader(source, batch_size=5, on_error="skip", pool=pool))
    assert batch["data"] == [photos.read_bytes()] * 2 and len(batch.failures) == 3


STUCK_OPEN = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
int open64(const char *path, int flags, ...) {
    if (strstr(path, "stuck.jpg")) sleep(600);
    return openat(AT_FDCWD, path, flags, 0600);
}
int open(const char *path, int flags, ...) { return open64(path, flags); }
"""


def test_a_file_stuck_in_the_kernel_is_named_alone_and_does_not_delay_the_exit(tmp_path):
    (tmp_path / "stuck.c").write_text(STUCK_OPEN)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "stuck.c", "-o", "stuck.so"], cwd=tmp_path, check=True
    )
    for name in ("fine.jpg", "stuck.jpg"):
        (tmp_path / name).write_bytes(b"x")
    (tmp_path / "list.txt").write_text(
        "fine.jpg 0\n" * 700 + "stuck.jpg 0\n" + "fine.jpg 0\n" * 299
    )
    code = (
        "import asyncreader as ar\n"
        "options = dict(batch_size=250, workers=1, on_error='skip', sample_timeout=0.5)\n"
        "with ar.Reader(ar.sources.ImageList('list.txt'), **options) as reader:\n"
        "    print(sum(len(batch.indices) for batch in reader), *reader.failures)"
    )
    environment = {**os.environ, "LD_PRELOAD": str(tmp_path / "stuck.so")}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.startswith(f"999 {tmp_path}/stuck.jpg (sample 700, ")
    assert "list.txt:701): reading it was stuck" in done.stdout


def test_rows_read_with_a_slow_one_pass_it_and_are_read_once(pool):
    release, calls = threading.Event(), []

    class Counted(sources.Read):
        def __init__(self, n):
            self.n = n

        def read(self):
            calls.append(self.n)
            assert self.n != 7 or release.wait(60)
            return b""

    source = [{**record, "data": Counted(record["n"])} for record in records(41)]
    with ar.Reader(source, batch_size=20, ordered=False, pool=pool) as reader:
        batches = iter(reader)
        assert 7 not in indices_of([next(batches), next(batches)])
        release.set()
        assert indices_of(batches) == [7]
    assert sorted(calls) == list(range(41))
