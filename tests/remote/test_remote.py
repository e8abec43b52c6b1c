import asyncio
import base64
import itertools
import random
import subprocess
import sys
import weakref

import pytest

from asyncreader import ConfigError, SampleError
from asyncreader.sources import Storage
from asyncreader.storage import obstore_calls
from asyncreader.storage.failures import from_obstore
from asyncreader.storage.remote import Remote
from tests.remote.clients import ROUTES, connected, failure, reach, read
from tests.remote.tars import shard

pytestmark = pytest.mark.anyio
BODY = random.Random(0).randbytes(100_000)


@pytest.fixture(autouse=True)
def _one_file(server):
    server.files["a.jpg"] = server.files["bucket/a.jpg"] = BODY


@pytest.fixture
async def remote():
    async with connected() as remote:
        yield remote


async def acquire(semaphore):
    assert await asyncio.to_thread(semaphore.acquire, timeout=10)


@pytest.mark.parametrize("folder", ["", "year%3D2020/", "root//"])
@pytest.mark.parametrize("query", ["", "?sas=shared", "?signature={}"])
async def test_connections_are_reused(server, remote, folder, query):
    for number in range(20):
        server.files[f"{folder.replace('%3D', '=')}é {number}"] = body = b"%d" % number
        url = f"{server.url}/{folder}%C3%A9%20{number}{query.format(number)}"
        assert await remote.read(url, 9) == body
    assert server.connections == 1


@pytest.mark.parametrize("route", ["http", "gs"])
async def test_a_large_body_is_refused_on_its_headers(server, route):
    server.faults["bucket/a.jpg"] = ["stall"]  # Taking the body would time out.
    reason = await failure(*reach(route, server.url), max_bytes=99_999)
    assert reason == "its 100,000 bytes are over the limit of 99,999"
    await acquire(server.hung_up)
    assert await read(*reach(route, server.url), max_bytes=100_000) == BODY


@pytest.mark.parametrize("route", ["http", "gs"])
@pytest.mark.parametrize("fault", ["silence", "stall"])
async def test_cancelling_hangs_up_and_harms_no_other_read(server, route, fault):
    url, options = reach(route, server.url)
    server.faults["bucket/a.jpg"] = [fault]
    async with connected(options=options) as remote:
        task = asyncio.create_task(remote.read(url, 1 << 20))
        await acquire(server.waiting)
        task.cancel()
        await acquire(server.hung_up)
        assert task.cancelled()
        assert await remote.read(url, 1 << 20) == BODY


async def test_closing_waits_until_obstore_has_let_go_of_cancelled_reads(server, monkeypatch):
    monkeypatch.setattr(obstore_calls, "_CLOSE_SECONDS", 10)
    url, options = reach("gs", server.url)
    remote = Remote(Storage(options=options))
    server.faults["bucket/a.jpg"] = ["silence"] * 30
    tasks = [asyncio.create_task(remote.read(url, 1)) for _ in range(30)]
    for _ in tasks:
        await acquire(server.waiting)
    futures = weakref.WeakSet(task._fut_waiter for task in tasks)
    assert len(futures) == 30
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    remote.close()
    assert not futures


async def test_a_url_reaches_the_server_as_it_was_signed(server, remote):
    parts = ["a", "/", "+", "%2B", "%2F", "%20", "%25", "%3F", "%23", "%C3%A9", "%c3%a9", "%E9"]
    parts += ["%0A", "%C2%A0", "%", "@", "=", "a.b"]
    for first, second in itertools.product(parts, repeat=2):
        for target in (f"/{first}{second}", f"/{first}/{second}?X-Sig=a%2Fb+c%3D&next=/@"):
            with pytest.raises(SampleError, match="404"):
                await remote.read(server.url + target, 1)
            assert server.requests[-1][0] == target


async def test_a_name_may_be_left_unescaped(server):
    server.files["my café/1.jpg"] = b"1"
    assert await read(f"{server.url}/my café/1.jpg#fragment") == b"1"
    assert await read(f"{server.url}/lists/../my café/./1.jpg") == b"1"


async def test_a_password_and_headers_are_sent(server):
    url = server.url.replace("//", "//me:p%40ss@") + "/a.jpg"
    await read(url, client_options={"default_headers": {"X-Team": "vision"}})
    headers = server.requests[0][1]
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert headers["X-Team"] == "vision"


@pytest.mark.parametrize("route", ROUTES[1:])
async def test_buckets_take_their_keys_literally(server, route):
    server.files["bucket/a b/100%20#1?.jpg"] = BODY
    assert await read(*reach(route, server.url, "a b/100%20#1?.jpg")) == BODY
    assert await failure(*reach(route, server.url, "none")) == "HTTP 404 Not Found"


@pytest.mark.parametrize(
    ("url", "options", "reason"),
    [
        ("s3://bucket/a", {"secret_key_id": "secret1"}, "'secret_key_id' is not valid"),
        ("s3://bucket/a", {"request_payer": "secret1"}, "as boolean"),
        ("s3://me:secret1@bucket/a", {}, "s3://bucket/key"),
        ("s3://my bucket/a", {}, "s3://bucket/key"),
        ("s3://bucket/a//b", {}, "empty path segment"),
        ("s3://bucket/" + "a" * 70_000, {}, "70,012 characters"),
        ("http://", {}, "empty host"),
    ],
    ids=range(7),
)
async def test_bad_urls_and_options_are_named(server, capfd, url, options, reason):
    found = await failure(url, options=reach("s3", server.url)[1] | options)
    assert reason in found
    assert "secret1" not in found
    assert (server.requests, capfd.readouterr().err) == ([], "")


def test_a_failed_search_for_credentials_says_what_to_do():
    error = OSError("Generic S3 error: Error performing PUT http://host/latest/api/token in 1s")
    assert "skip_signature" in from_obstore(error, Storage()).reason


@pytest.mark.parametrize("module", ["aiohttp", "obstore"])
def test_the_missing_extra_is_named(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    for name in ("buckets", "http"):
        monkeypatch.delitem(sys.modules, f"asyncreader.storage.{name}")
        monkeypatch.delattr(f"asyncreader.storage.{name}")
    with pytest.raises(ConfigError, match=rf"needs {module}.*\[remote\]"):
        Remote(None)


@pytest.mark.parametrize("options", [{"proxy": "secret1"}, {"root_certificate": "secret1"}])
def test_bad_client_options_are_named(options):
    with pytest.raises(ConfigError, match="client_options") as caught:
        Remote(Storage(client_options=options))
    assert "secret1" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_forked_child_reads_or_says_why_not(server):
    script = f"""
import os
import asyncreader as ar
from asyncreader.sources import Storage, TarShards
from asyncreader.storage import obstore_calls
from tests.remote.clients import reach

def read(route):
    url, options = reach(route, "{server.url}")
    storage = Storage(options=options)
    with ar.Reader([{{"path": url}}], batch_size=1, workers=0, storage=storage) as reader:
        try:
            print(len(next(iter(reader))["data"][0]), flush=True)
        except ar.SampleError as error:
            print(error.reason, flush=True)

for route in ("http", "s3", "gs"):
    read(route)
records = iter(TarShards("{server.url}/s.tar"))
next(records)
if os.fork() == 0:
    obstore_calls._PROBE_TICKS = 2
    for route in ("http", "s3", "gs"):
        read(route)
    try:
        list(records)
    except ar.ConfigError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(len(list(records)))
"""
    server.files["s.tar"] = shard(range(60), 100_000)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    *sizes, by_obstore, inherited, rest = done.stdout.splitlines()
    assert (sizes, rest) == (["100000"] * 5, "59")
    assert 'start it with the "spawn" method' in by_obstore
    assert "forked process" in inherited
