"""Only the whole file passes for the file, and every valid way of sending it works."""

import gzip
import random
import zlib

import pytest

from asyncreader import SampleError
from asyncreader.sources import Storage, TarShards
from tests.remote.clients import DIRECT, ROUTES, failure, reach, read
from tests.remote.tars import labels_of, payload, shard

pytestmark = pytest.mark.anyio
BODY = random.Random(0).randbytes(50_000) + bytes(50_000)
NAME, SHARD = "bucket/a.jpg", "bucket/s.tar"
BIG = 100_000


def shards(route, server, **storage):
    url, options = reach(route, server.url, "s.tar")
    return TarShards(url, storage=Storage(options=options, **storage))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("body", [b"", BODY], ids=["empty", "full"])
@pytest.mark.parametrize("ranges", [True, False])
async def test_a_plain_object_is_read(server, route, body, ranges):
    server.files[NAME], server.ranges = body, ranges
    assert await read(*reach(route, server.url)) == body


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("part", ["0-999/100000", "1000-1999/100000"])
async def test_a_part_is_refused(server, route, part):
    headers = {"Content-Range": f"bytes {part}", "ETag": '"a"'}
    headers["Last-Modified"] = "Thu, 01 Jan 2015 00:00:00 GMT"
    server.faults[NAME] = server.faults[SHARD] = [(206, headers, shard([1])[:1000])] * 9
    assert await failure(*reach(route, server.url)) == "the server sent only a part of it"
    with pytest.raises(SampleError, match="only a part"):
        list(shards(route, server))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("status", "body"), [(202, b"being restored"), (204, b""), (206, b"a")])
async def test_another_success_is_not_the_file(server, route, status, body):
    server.faults[NAME] = [(status, {}, body)] * 2
    reason = await failure(*reach(route, server.url))
    assert route not in DIRECT or reason.startswith((f"HTTP {status}", "the server sent only"))


@pytest.mark.parametrize("route", ROUTES)
async def test_a_body_with_no_sign_of_its_end_is_refused(server, route):
    head = b'HTTP/1.0 200 OK\r\nETag: "a"\r\nLast-Modified: Thu, 01 Jan 2015 00:00:00 GMT\r\n\r\n'
    server.faults[NAME] = [head + BODY] * 2
    assert await failure(*reach(route, server.url)) == "the server sent no Content-Length"


@pytest.mark.parametrize("route", DIRECT)
@pytest.mark.parametrize(
    "reply",
    [
        "chunked",
        (200, {"Content-Disposition": 'inline; filename="猫"'.encode().decode("latin-1")}, BODY),
        (200, {"Last-Modified": "Sun Nov  6 08:49:37 1994"}, BODY),
        (200, {"Content-Security-Policy": "a" * 20_000}, BODY),
        (203, {}, BODY),
        (206, {"Content-Range": "bytes 0-99999/100000"}, BODY),
        (302, {"Location": "/bucket/a.jpg?signature=a%2Fb"}, b""),
    ],
    ids=range(7),
)
async def test_valid_replies_work(server, route, reply):
    server.files[NAME], server.faults[NAME] = BODY, [reply]
    assert await read(*reach(route, server.url), retries=0) == BODY


async def test_a_chunked_body_has_the_same_checks(server):
    server.files[NAME] = BODY
    cut = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n"
    server.faults[NAME] = ["chunked", cut]
    where = reach("http", server.url)
    assert await failure(*where, max_bytes=99_999) == "it is over the limit of 99,999 bytes"
    assert await failure(*where, retries=0) == "the body was cut short"


@pytest.mark.parametrize("route", ["http", "gs"])
@pytest.mark.parametrize(
    ("encoding", "sent"),
    [
        ("gzip", gzip.compress(BODY)),
        ("GZIP, aws-chunked", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
        ("deflate", zlib.compress(BODY)),
        ("aws-chunked", BODY),
    ],
    ids=range(4),
)
async def test_an_encoding_is_undone(server, route, encoding, sent):
    server.files[NAME], server.headers["Content-Encoding"] = sent, encoding
    assert await read(*reach(route, server.url), max_bytes=len(BODY)) == BODY


@pytest.mark.parametrize("route", ["http", "gs"])
@pytest.mark.parametrize(
    ("encoding", "sent", "reason"),
    [
        ("br", BODY, "its Content-Encoding is 'br'"),
        ("gzip", BODY, "cannot be undone"),
        ("gzip", gzip.compress(BODY)[:-4], "cut short"),
        ("gzip", b"", "cut short"),
        ("gzip", gzip.compress(bytes(3 << 20)), "over the limit"),
    ],
    ids=range(5),
)
async def test_an_encoding_that_cannot_be_undone_is_refused(server, route, encoding, sent, reason):
    server.files[NAME], server.headers["Content-Encoding"] = sent, encoding
    server.ranges = False
    assert reason in await failure(*reach(route, server.url))


@pytest.mark.parametrize(
    ("route", "settings"),
    [
        *((route, {"ranges": ranges}) for route in ROUTES for ranges in (True, False)),
        ("http", {"tags": False}),
        ("http", {"tags": False, "headers": {"ETag": 'W/"weak"'}}),
        ("http", {"longest_range": 70_000}),
        ("http", {"headers": {"Content-Encoding": "gzip"}}),
    ],
    ids=str,
)
def test_a_dropped_download_gives_every_record_once(server, route, settings):
    vars(server).update(settings)
    encode = gzip.compress if "Content-Encoding" in server.headers else bytes
    server.files[SHARD] = encode(shard(range(12), BIG))
    server.faults[SHARD] = ["cut", "cut", 503, "cut"]
    assert [r["data"] for r in shards(route, server)] == [payload(n, BIG) for n in range(12)]


@pytest.mark.parametrize("count", [2, 40, 50])
@pytest.mark.parametrize(
    ("route", "settings"),
    [
        ("http", {}),
        ("gs", {}),
        ("s3", {"ranges": False}),
        ("http", {"tags": False}),
        ("http", {"tags": False, "headers": {"ETag": 'W/"weak"'}}),
    ],
    ids=str,
)
def test_a_shard_that_changes_midway_is_an_error(server, route, settings, count):
    vars(server).update(settings)
    # The half before the stall must hold the eight samples that the first record waits for, and
    # the 256 KiB that obstore may keep back. Otherwise the download times out and ends unchanged.
    server.files[SHARD] = shard(range(20, 60), BIG)
    server.faults[SHARD] = ["stall"]
    records = iter(shards(route, server))
    labels = [next(records)["label"]]
    server.files[SHARD] = shard(range(60, 60 + count), BIG)
    server.hang_up()
    with pytest.raises(SampleError, match="changed on the server"):
        labels.extend(record["label"] for record in records)
    assert labels == list(range(20, 20 + len(labels)))


def test_a_local_shard_that_is_rewritten_is_an_error_and_a_renamed_one_is_not(tmp_path):
    path = tmp_path / "s.tar"
    path.write_bytes(shard(range(90), BIG))  # More than the two pieces that are read at first.
    rewritten = iter(TarShards(path))
    next(rewritten)
    path.write_bytes(shard(range(90, 181), BIG))
    with pytest.raises(SampleError, match="changed on disk"):
        list(rewritten)
    replaced = iter(TarShards(path))
    next(replaced)
    (tmp_path / "new").write_bytes(shard([0]))
    (tmp_path / "new").replace(path)
    assert labels_of(replaced) == list(range(91, 181))
