"""Each cause is provoked for real on each route, so a library that rewords one is noticed."""

import asyncio
import email.utils
import itertools
import socket
import threading

import pytest

from asyncreader import SampleError
from asyncreader.sources import Storage, TarShards
from asyncreader.storage import http
from asyncreader.storage.failures import Cause, from_status
from asyncreader.storage.retries import Retries
from tests.remote.clients import DIRECT, ROUTES, connected, failure, reach, read
from tests.remote.server import Server
from tests.remote.tars import labels_of, shard

pytestmark = pytest.mark.anyio
NAME, BODY = "bucket/a.jpg", bytes(range(256)) * 100


def times_of_attempts(problem, limit=None, known=True):
    """When a read that always fails at once is tried, and how it ends."""
    retries, times = Retries(limit), [0.0]
    with pytest.raises(SampleError) as caught:
        for _ in range(1000):
            times.append(times[-1] + retries.pause_after(problem, times[-1], known=known))
    return times, caught.value.reason


@pytest.mark.parametrize(
    "problem", [from_status(503, ""), Cause.REFUSED.failure(), Cause.TIMEOUT.failure()], ids=str
)
def test_the_default_outlasts_a_minute_and_then_gives_up(problem):
    times, reason = times_of_attempts(problem, Storage().retries)
    assert 120 <= times[-1] <= 130
    assert reason.endswith(f"({len(times)} attempts)")
    for number, (before, after) in enumerate(itertools.pairwise(times)):
        longest = min(0.1 * 2**number, 10)
        assert longest * 0.499 <= after - before <= longest * 1.001


def test_a_server_that_never_answered_is_given_up_in_seconds():
    assert times_of_attempts(Cause.DNS.failure(), known=False)[0][-1] <= 1.5
    assert times_of_attempts(Cause.LOST.failure(), known=False)[0][-1] >= 120


@pytest.mark.parametrize("limit", [0, 2, 100])
def test_a_number_of_retries_alone_decides(limit):
    assert len(times_of_attempts(Cause.REFUSED.failure(), limit, known=False)[0]) == limit + 1


def test_a_long_retry_after_is_waited_for_and_an_endless_one_is_named():
    times, _ = times_of_attempts(from_status(429, "", retry_after=300))
    assert len(times) == 2 and times[1] >= 300
    times, reason = times_of_attempts(from_status(429, "", retry_after=86_400))
    assert times == [0] and reason.endswith("asks for a wait of 86,400 s")


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("7", 7), (email.utils.formatdate(1009, usegmt=True), 9), ("-1", 0), ("soon", 0), ("nan", 0)],
)
def test_retry_after_is_seconds_or_a_date_by_the_servers_clock(value, seconds):
    headers = {"Retry-After": value, "Date": email.utils.formatdate(1000, usegmt=True)}
    assert http._retry_after(headers) == seconds


@pytest.mark.parametrize(("route", "status"), [("http", 503), ("s3", 429)])
async def test_retry_after_holds_back_every_read_from_that_server(server, route, status):
    server.files[NAME] = BODY
    server.faults[NAME] = [(status, {"Retry-After": "0.3"}, b"")]
    url, options = reach(route, server.url)
    async with connected(options=options) as remote:
        throttled = asyncio.create_task(remote.read(url, 1 << 20))
        while not remote._not_before:
            await asyncio.sleep(0.001)
        assert await remote.read(url, 1 << 20) == await throttled == BODY
    assert min(server.times[1:]) - server.times[0] >= 0.3


@pytest.mark.parametrize("route", ROUTES)
async def test_transient_failures_are_retried(server, route):
    server.files[NAME] = BODY
    server.faults[NAME] = [408, 429, 500, 502, 503, "reset", "cut"]
    assert await read(*reach(route, server.url)) == BODY


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (403, "HTTP 403 Forbidden"),
        ((400, {}, b"<Code>ExpiredToken</Code>"), "HTTP 400 Bad Request (ExpiredToken)"),
        (301, Cause.REGION.value),
        ((302, {"Location": "/bucket/a.jpg"}, b""), Cause.REDIRECT.value),
        (503, "HTTP 503 Service Unavailable (2 attempts)"),
        ("reset", "the connection was lost (2 attempts)"),
        (b"", "the connection was lost (2 attempts)"),
        ("cut", "the body was cut short (2 attempts)"),
    ],
    ids=range(8),
)
async def test_a_lasting_failure_is_named_without_secrets(server, route, fault, reason):
    server.files[NAME], server.faults[NAME] = BODY, [fault] * 30
    url, options = reach(route, server.url)
    if route == "http":
        url = url.replace("//", "//me:secret@") + "?signature=secret"
    assert await failure(url, options, retries=1) == reason


@pytest.mark.parametrize("route", ["http", "gs"])
@pytest.mark.parametrize("fault", ["silence", "stall"])
async def test_a_silent_server_times_out(server, route, fault):
    server.files[NAME], server.faults[NAME] = BODY, [fault] * 2
    options = {"connect_timeout": "60s"}  # On a busy machine, connecting may take 0.1 s too.
    reason = await failure(
        *reach(route, server.url), timeout=0.1, retries=1, client_options=options
    )
    assert reason == "timed out (2 attempts)"


@pytest.mark.parametrize("route", ROUTES)
async def test_a_closed_port_is_named_at_once(server, route):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        where = reach(route, f"http://127.0.0.1:{reserved.getsockname()[1]}")
        assert await failure(*where) == "the connection was refused (5 attempts)"


async def test_a_wrong_host_name_is_named_at_once(server, monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert await failure("http://localhost:1/a.jpg") == f"{Cause.DNS.value} (5 attempts)"


@pytest.mark.parametrize("route", ["http", "gs"])
def test_a_server_that_answered_in_an_earlier_pass_is_waited_for(server, route, monkeypatch):
    refusals, pause_after = threading.Semaphore(0), Retries.pause_after

    def counted(*arguments, **keywords):
        refusals.release()
        return pause_after(*arguments, **keywords)

    monkeypatch.setattr(Retries, "pause_after", counted)
    with Server() as first:
        first.files["bucket/s.tar"] = shard([1, 2])
        url, options = reach(route, first.url, "s.tar")
        shards = TarShards(url, storage=Storage(options=options))
        labels = labels_of(shards)
    reading = threading.Thread(target=lambda: labels.extend(labels_of(shards)), daemon=True)
    reading.start()
    assert all(refusals.acquire(timeout=10) for _ in range(7))
    second = Server(port=first.server_port)
    second.files = first.files
    with second:
        reading.join(30)
    assert labels == [1, 2, 1, 2]


@pytest.mark.parametrize("route", [*DIRECT, "gs"])
async def test_tls(server, certificate, route):
    context, pem = certificate
    with Server(context) as secure:
        secure.files[NAME] = BODY
        where = reach(route, secure.url)
        assert await failure(*where) == Cause.CERTIFICATE.value
        assert await read(*where, client_options={"root_certificate": pem}) == BODY
        assert await read(*where, client_options={"allow_invalid_certificates": True}) == BODY


@pytest.mark.parametrize("route", ["http", "gs"])
@pytest.mark.parametrize(
    ("answer", "reason"),
    [(b"HTTP/1.1 400 Bad Request\r\n\r\n", Cause.NOT_TLS.value), (b"", "(2 attempts)")],
)
async def test_a_failed_handshake_is_retried_unless_there_is_no_tls(server, route, answer, reason):
    async def respond(reader, writer):
        await reader.read(1 << 16)
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(respond, "127.0.0.1", 0) as plain:
        where = reach(route, f"https://127.0.0.1:{plain.sockets[0].getsockname()[1]}")
        assert (await failure(*where, retries=1)).endswith(reason)
