import asyncio
import base64
import itertools
import random
import socket
import sys
import weakref

import pytest

from asyncreader import ConfigError, SampleError
from asyncreader.sources import Storage, _remote
from asyncreader.sources._failures import diagnose
from asyncreader.sources._remote import Remote

pytestmark = pytest.mark.anyio
BODY = random.Random(0).randbytes(100_000)


@pytest.fixture(autouse=True)
def _one_file(server):
    server.files["a.jpg"] = BODY


async def read(url, max_bytes=1 << 20, **storage):
    return bytes(await Remote(Storage(**storage)).read(url, max_bytes))


async def failure(url, **options):
    with pytest.raises(SampleError) as caught:
        await read(url, **options)
    error = caught.value
    assert (error.stage, error.__cause__, error.__context__) == ("read", None, None)
    return str(error).removeprefix("cannot be read: ")


async def acquire(semaphore):
    assert await asyncio.to_thread(semaphore.acquire, timeout=10)


@pytest.mark.parametrize("folder", ["", "year%3D2020/", "root//"])
@pytest.mark.parametrize("query", ["", "?sas=shared"])
async def test_connections_are_reused(server, folder, query):
    remote = Remote(None)
    for number in range(20):
        server.files[f"{folder.replace('%3D', '=')}é {number}"] = body = b"%d" % number
        assert await remote.read(f"{server.url}/{folder}%C3%A9%20{number}{query}", 9) == body
    assert server.connections <= 2  # A connection may return to the pool a moment late.


async def test_an_empty_object_is_read(server):
    server.files["empty"] = b""
    assert await read(f"{server.url}/empty") == b""


@pytest.mark.parametrize("fault", [408, 429, 500, 503, "reset", "cut", "stall", "silence"])
async def test_transient_failures_are_retried(server, fault):
    server.tags = False
    server.faults["a.jpg"] = [fault]
    timeout = 0.3 if fault in ("stall", "silence") else 30
    assert await read(f"{server.url}/a.jpg", timeout=timeout) == BODY
    assert len(server.requests) >= 2


@pytest.mark.parametrize(
    ("fault", "reason", "requests"),
    [
        (404, "HTTP 404 Not Found", 1),
        (403, "HTTP 403 Forbidden", 1),
        (400, "HTTP 400 Bad Request", 1),
        ("chunked", "the server sent no Content-Length", 1),
        (503, "HTTP 503 Service Unavailable (3 attempts)", 3),
        ("reset", "the connection was lost (3 attempts)", 3),
        ("cut", "the body was cut short (3 attempts)", 3),
    ],
)
async def test_a_lasting_failure_is_named_without_secrets(server, fault, reason, requests):
    server.faults["a.jpg"] = [fault] * 9
    url = server.url.replace("//", "//me:secret@") + "/a.jpg?signature=secret"
    assert await failure(url, retries=2) == reason
    assert len(server.requests) == requests


@pytest.mark.parametrize("fault", ["silence", "stall"])
async def test_a_silent_server_times_out(server, fault):
    server.faults["a.jpg"] = [fault]
    assert await failure(f"{server.url}/a.jpg", timeout=0.1, retries=0) == "timed out"


async def test_a_closed_port_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/a.jpg"
        assert await failure(url, retries=1) == "the connection was refused (2 attempts)"


async def test_pauses_double_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(_remote, "_FIRST_PAUSE_SECONDS", 1)
    remote = Remote(Storage(retries=5000))
    for retries, longest in [(0, 1), (1, 2), (3, 8), (4, 10), (4000, 10)]:
        assert longest / 2 <= remote._pause_or_raise(_remote.Failure("", True), retries) <= longest


async def test_a_large_body_is_refused_on_its_headers(server):
    server.faults["a.jpg"] = ["stall"]  # Taking the body would time out.
    reason = await failure(f"{server.url}/a.jpg", max_bytes=99_999)
    assert reason == "its 100,000 bytes are over the limit of 99,999"
    await acquire(server.hung_up)
    assert await read(f"{server.url}/a.jpg", max_bytes=100_000) == BODY


@pytest.mark.parametrize("fault", ["silence", "stall"])
async def test_cancelling_hangs_up_and_harms_no_other_read(server, fault):
    remote = Remote(None)
    server.faults["a.jpg"] = [fault]
    task = asyncio.create_task(remote.read(f"{server.url}/a.jpg", 1 << 20))
    await acquire(server.waiting)
    task.cancel()
    await acquire(server.hung_up)
    assert task.cancelled()
    assert await remote.read(f"{server.url}/a.jpg", 1 << 20) == BODY


async def test_closing_waits_until_obstore_has_let_go_of_cancelled_reads(server, monkeypatch):
    monkeypatch.setattr(_remote, "_CLOSE_SECONDS", 10)
    remote = Remote(None)
    server.faults["a.jpg"] = ["silence"] * 30
    tasks = [asyncio.create_task(remote.read(f"{server.url}/a.jpg", 1)) for _ in range(30)]
    for _ in tasks:
        await acquire(server.waiting)
    futures = weakref.WeakSet(task._fut_waiter for task in tasks)
    assert len(futures) == 30
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    remote.close()
    assert not futures


async def test_a_url_reaches_the_server_as_it_was_signed(server):
    remote = Remote(Storage(client_options={"disable_system_certificates": True}))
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


async def test_a_password_and_headers_are_sent(server):
    url = server.url.replace("//", "//me:p%40ss@") + "/a.jpg"
    await read(url, client_options={"default_headers": {"X-Team": "vision"}})
    headers = server.requests[0][1]
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert headers["X-Team"] == "vision"


async def test_stores_are_bounded(server):
    remote = Remote(Storage(client_options={"disable_system_certificates": True}))
    for number in range(100):
        await remote.read(f"{server.url}/a.jpg?signature={number}", 1 << 20)
    assert remote._store.cache_info().currsize == 64
    remote.close()
    assert remote._store.cache_info().currsize == 0


def unsigned(scheme, server):
    """Options with which no store looks for credentials."""
    address = {
        "s3": {"endpoint": server.url},
        "gs": {"base_url": server.url},
        "az": {"endpoint": server.url, "account_name": "account"},
    }
    return {"skip_signature": True, **address[scheme]}


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
async def test_buckets_take_their_keys_literally(server, scheme):
    server.files["bucket/a b/100%20#1?.jpg"] = BODY
    server.faults["bucket/a b/100%20#1?.jpg"] = [503, "cut"]
    options = unsigned(scheme, server)
    assert await read(f"{scheme}://bucket/a b/100%20#1?.jpg", options=options) == BODY
    assert await failure(f"{scheme}://bucket/none", options=options) == "HTTP 404 Not Found"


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
    found = await failure(url, options=unsigned("s3", server) | options)
    assert reason in found
    assert "secret1" not in found
    assert (server.requests, capfd.readouterr().err) == ([], "")


def test_a_failed_search_for_credentials_says_what_to_do():
    error = OSError("Generic S3 error: Error performing PUT http://host/latest/api/token in 1s")
    assert "skip_signature" in diagnose(error, Storage()).reason


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ConfigError, match=r"\[remote\]"):
        Remote(None)
