"""`Storage(cache=)`, and the remote files that it stands behind."""

import asyncio
import os
import random
import shutil
import subprocess
import sys
import zlib

import filelock
import pytest

from asyncreader import ConfigError, Reader, SampleError
from asyncreader.sources import JSONLines, Storage, TarShards
from asyncreader.storage import cache, remote_file
from tests.remote.clients import connected, lines, numbers, reach
from tests.remote.tars import shard

pytestmark = pytest.mark.anyio
BLOCK = 1000
STORED = BLOCK + 4  # With its checksum.
BODY = random.Random(0).randbytes(9_500)


@pytest.fixture(autouse=True)
def _small(server, monkeypatch):
    monkeypatch.setattr(cache, "_BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(cache, "_SPARE_BYTES", 0)
    monkeypatch.setattr(remote_file, "_JUMP_BYTES", BLOCK)
    server.files["bucket/a"] = BODY


@pytest.fixture
def url(server):
    return f"{server.url}/bucket/a"


async def whole(remote, url):
    file, content = remote.open(url), b""
    try:
        while piece := await file.read(len(content)):
            content += piece
    finally:
        await file.close()
    return content


async def run(url, folder, **storage):
    """As a new job would read it."""
    async with connected(cache=folder, **storage) as remote:
        return await whole(remote, url)


def downloads(server):
    """The ranges that were asked for since the last call, other than to learn a version."""
    ranges = [headers["Range"] for _, headers in server.requests]
    server.requests.clear()
    return [wanted for wanted in ranges if wanted != "bytes=0-0"]


def blocks(folder):
    return sorted(folder.glob("*/*-*"), key=lambda path: int(path.name.partition("-")[2]))


def used(folder):
    return sum(p.stat().st_size for p in folder.glob("*/*") if p.name not in ("lock", "tally"))


@pytest.mark.parametrize("route", ["http", "s3", "gs", "az", "hub"])
def test_later_epochs_and_runs_download_nothing(server, request, tmp_path, route):
    server.files["bucket/a.jsonl"] = content = lines(*range(500))
    if route == "hub":
        hub, url, options = request.getfixturevalue("hub"), "hf://datasets/owner/name/a.jsonl", {}
        hub.files["main"]["a.jsonl"], server = content, hub.cdn
    else:
        url, options = reach(route, server.url, "a.jsonl")
    for fetches in (1, 0):
        storage = Storage(options=options, cache=tmp_path / "new" / "cache", cache_size="1MB")
        assert numbers(JSONLines(url, storage=storage)) == list(range(500))
        assert len(downloads(server)) == fetches


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    "settings", [{}, {"ranges": False}, {"tags": False}, {"longest_range": 700}], ids=str
)
async def test_reads_from_any_offset(server, url, tmp_path, settings, cached):
    vars(server).update(settings)
    draw, kept = random.Random(1), []
    for _ in range(2):
        async with connected(cache=tmp_path if cached else None, cache_size=6000) as remote:
            file = remote.open(url)
            for offset in [*draw.choices(range(len(BODY)), k=15), len(BODY), 99_999, 0]:
                kept.append((offset, await file.read(offset)))
            assert file.size == len(BODY)
            await file.close()
    for offset, piece in kept:
        assert piece == BODY[offset:][: max(1, len(piece))]


@pytest.mark.parametrize("cached", [False, True])
async def test_a_read_that_was_cancelled_or_has_failed_is_not_the_end(
    server, url, tmp_path, cached
):
    server.faults["bucket/a"] = [None] * cached + ["silence", 403]
    async with connected(cache=tmp_path if cached else None) as remote:
        file = remote.open(url)
        reading = asyncio.create_task(file.read(0))
        assert await asyncio.to_thread(server.waiting.acquire, timeout=10)
        reading.cancel()
        with pytest.raises(SampleError, match="403"):
            await file.read(0)
        assert (await file.read(0))[:9] == BODY[:9]
        await file.close()


async def test_a_shard_that_has_changed_or_gone_is_not_served(server, url, tmp_path):
    for content in (BODY, BODY[::-1], b"", BODY[:10]):
        server.files["bucket/a"] = content
        assert await run(url, tmp_path) == content
    del server.files["bucket/a"]
    with pytest.raises(SampleError, match="404"):
        await run(url, tmp_path)


async def test_two_versions_are_never_joined(server, url, tmp_path):
    await run(url, tmp_path, cache_size=STORED)
    server.faults["bucket/a"] = [None, lambda: server.files.update({"bucket/a": BODY[::-1]})]
    with pytest.raises(SampleError, match="changed on the server"):
        await run(url, tmp_path)
    assert len(blocks(tmp_path)) == 1


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"weak"'}])
async def test_a_shard_whose_version_is_unsure_is_not_kept(server, url, tmp_path, caplog, headers):
    server.tags, server.headers = False, headers
    assert await run(f"{url}?token=secret", tmp_path) == BODY
    assert blocks(tmp_path) == []
    assert f"{url} is not cached" in caplog.text


async def test_a_new_signature_finds_the_blocks_and_another_query_does_not(server, url, tmp_path):
    for query, fetches in [
        ("id=1&X-Amz-Signature=a", 1),
        ("id=1&X-Amz-Signature=b", 0),
        ("id=2", 1),
    ]:
        assert await run(f"{url}?{query}", tmp_path) == BODY
        assert len(downloads(server)) == fetches


async def test_damaged_blocks_are_fetched_again(server, url, tmp_path):
    await run(url, tmp_path)
    _, cut, zeros, swapped, *_, last = blocks(tmp_path)
    swapped.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:-1])
    zeros.write_bytes(bytes(STORED))
    last.unlink()
    (last.parent / "tally").write_bytes(b"\0")
    downloads(server)
    for expected in ("bytes=1000-", None):
        assert await run(url, tmp_path) == BODY
        assert next(iter(downloads(server)), None) == expected


async def test_data_beyond_the_budget_leaves_what_is_kept_for_each_epoch(server, url, tmp_path):
    async with connected(cache=tmp_path, cache_size=4 * STORED) as remote:
        for expected in (None, "bytes=4000-", "bytes=4000-"):
            assert await whole(remote, url) == BODY
            assert (downloads(server), used(tmp_path)) == ([expected], 4 * STORED)


def test_a_readers_later_epochs_keep_what_its_first_has_cached(server, tmp_path):
    server.files.update({f"{n}.tar": shard([n]) for n in range(4)})
    storage = Storage(cache=tmp_path, cache_size=2 * (len(server.files["0.tar"]) + 44))
    shards = TarShards(f"{server.url}/{{0..3}}.tar")
    with Reader(shards, batch_size=4, workers=0, storage=storage) as reader:
        for fetches in (4, 2, 2):
            assert [batch["label"].tolist() for batch in reader] == [[0, 1, 2, 3]]
            assert len(downloads(server)) == fetches


async def test_a_later_run_drops_what_was_used_longest_ago(server, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    server.files.update(dict.fromkeys("abc", BODY[:BLOCK]))
    for name, fetches in zip("abacab", [1, 1, 0, 1, 0, 1], strict=True):
        await run(f"{server.url}/{name}", tmp_path, cache_size=2 * STORED)
        assert len(downloads(server)) == fetches
    await run(f"{server.url}/c", tmp_path, cache_size=STORED)
    assert (used(tmp_path), (tmp_path / "notes.txt").read_text()) == (STORED, "mine")


async def test_a_cache_that_is_cleared_meanwhile_fills_again(url, tmp_path):
    async with connected(cache=tmp_path / "cache") as remote:
        await whole(remote, url)
        shutil.rmtree(tmp_path / "cache")
        assert await whole(remote, url) == BODY
    assert len(blocks(tmp_path / "cache")) == 10


@pytest.mark.parametrize("trouble", ["nearly full", "holds its lock", "cannot be written to"])
async def test_trouble_with_the_disk_costs_only_the_caching(
    url, tmp_path, monkeypatch, caplog, trouble
):
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0.01)
    folder = tmp_path / "asyncreader-blocks"
    folder.mkdir()
    if trouble == "nearly full":
        monkeypatch.setattr(cache, "_SPARE_BYTES", 1 << 60)
    elif trouble == "cannot be written to":
        (folder / "tally").mkdir()
    with filelock.FileLock(folder / ("lock" if trouble == "holds its lock" else "other")):
        assert await run(url, tmp_path) == BODY
    assert (blocks(tmp_path), caplog.text.count(trouble)) == ([], 1)


async def test_a_stuck_disk_does_not_stop_the_loop(url, tmp_path):
    await run(url, tmp_path)
    (first := blocks(tmp_path)[0]).unlink()
    os.mkfifo(first)
    async with connected(cache=tmp_path) as remote:
        reading = asyncio.create_task(whole(remote, url))
        with await asyncio.to_thread(open, first, "wb"):  # Returns once the cache has opened it.
            assert await remote.read(url, 1 << 20) == BODY
            assert not reading.done()
        assert await reading == BODY


RANK = """
import asyncio, itertools, os, signal, sys, zlib
from asyncreader.storage import cache
from tests.remote.clients import connected
from tests.remote.test_cache import BLOCK, STORED, whole

cache._BLOCK_BYTES, cache._SPARE_BYTES, cache._LOCK_SECONDS = BLOCK, 0, 60
folder, fatal, *urls = sys.argv[1:]
renames = itertools.count(1)

def die_while_writing(event, _):
    if event == "os.rename" and next(renames) == int(fatal):
        os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with connected(cache=folder, cache_size=25 * STORED) as remote:
        print(flush=True)
        sys.stdin.readline()
        sys.addaudithook(die_while_writing)
        print(*[zlib.crc32(await whole(remote, url)) for url in urls])

asyncio.run(main())
"""


def test_ranks_share_a_budget_and_outlive_one_that_is_killed_with_the_lock(server, tmp_path):
    server.files.update({str(n): random.Random(n).randbytes(10 * BLOCK) for n in range(4)})
    orders = {"3": "3", "0": "0123", "-1": "2103"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, tmp_path, fatal, *(f"{server.url}/{n}" for n in order)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for fatal, order in orders.items()
    ]
    killed, *others = ranks
    assert [rank.stdout.readline() for rank in ranks] == ["\n"] * 3
    killed.communicate("\n")
    assert (killed.returncode, len(list(tmp_path.glob("*/incoming")))) == (-9, 1)
    for rank in others:
        print(file=rank.stdin, flush=True)
    for rank, order in zip(others, ["0123", "2103"], strict=True):
        sums = [str(zlib.crc32(server.files[name])) for name in order]
        assert rank.communicate()[0].split() == sums
    assert used(tmp_path) == 25 * STORED


@pytest.mark.parametrize(
    "arguments", [{"cache": True}, {"cache": ""}, {"cache": "s3://b"}, {"cache_size": "much"}]
)
def test_bad_options_are_refused(arguments):
    with pytest.raises(ConfigError, match="cache"):
        Storage(**arguments)


async def test_a_folder_that_cannot_be_made_is_named(url, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="file cannot be made"):
        await run(url, tmp_path / "file")
