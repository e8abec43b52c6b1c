"""Signed URLs, regions and redirects, against a server that answers as S3 does."""

import json

import pytest

from asyncreader import ConfigError
from asyncreader.sources import Storage
from asyncreader.storage.failures import Cause
from asyncreader.storage.patterns import find_shards
from tests.remote.clients import KEYS, ROUTES, connected, failure, reach, read
from tests.remote.server import Server, credentials

pytestmark = pytest.mark.anyio
NAME, URL = "bucket/a.jpg", "s3://bucket/a.jpg"
DENIED = 403, {}, b"<Error><Code>AccessDenied</Code></Error>"


@pytest.fixture
def options(server):
    server.files[NAME] = b"a"
    return {"endpoint": server.url, **KEYS, "session_token": "dummy-token"}


def is_signed_url(request):
    return "X-Amz-Signature=" in request[0]


async def test_a_role_signs_urls_and_so_obeys_retry_after(server, tmp_path):
    role = {"AccessKeyId": "role", "SecretAccessKey": "dummy", "Token": "dummy-token"}
    server.files["role"] = json.dumps({**role, "Expiration": "2999-01-01T00:00:00Z"}).encode()
    (tmp_path / "token").write_text("dummy")
    options = {
        "endpoint": server.url,
        "metadata_endpoint": server.url,
        "container_credentials_full_uri": f"{server.url}/role",
        "container_authorization_token_file": str(tmp_path / "token"),
    }
    server.files[NAME], server.faults[NAME] = b"a", [(503, {"Retry-After": "0.2"}, b"")]
    assert await read(URL, options) == b"a"
    _, throttled, granted = server.requests
    assert server.times[2] - server.times[1] >= 0.2
    for request in (throttled, granted):
        scope, token = credentials(request)
        assert (is_signed_url(request), scope[:5], token) == (True, "role/", "dummy-token")


async def test_a_bucket_that_forbids_signed_urls_is_asked_so_only_once(server, options):
    server.guard = lambda request: DENIED if is_signed_url(request) else None
    async with connected(options=options) as remote:
        assert [await remote.read(URL, 9) for _ in range(3)] == [b"a"] * 3
    assert list(map(is_signed_url, server.requests)) == [True, False, False, False]


async def test_an_object_that_is_forbidden_changes_nothing_for_the_others(server, options):
    server.faults[NAME] = [DENIED] * 2
    async with connected(options=options) as remote:
        with pytest.raises(Exception, match="AccessDenied"):
            await remote.read(URL, 9)
        assert await remote.read(URL, 9) == b"a"
    assert is_signed_url(server.requests[-1])


async def test_headers_that_s3_wants_signed_go_through_obstore(server, options):
    await read(URL, options, client_options={"default_headers": {"X-Amz-Note": "1"}})
    await read(URL, options, client_options={"default_headers": {"Authorization": "Bearer web"}})
    (target, custom), (_, for_the_web) = server.requests
    assert (target, custom["x-amz-note"], for_the_web["Authorization"]) == (f"/{NAME}", "1", None)


@pytest.mark.parametrize("given", [{}, {"aws_region": "wrong"}, {"default_region": "wrong"}])
@pytest.mark.parametrize(
    "refusal",
    [
        (301, {"x-amz-bucket-region": "eu-west-1"}, b"<Code>PermanentRedirect</Code>"),
        (400, {}, b"<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>"),
    ],
    ids=["301", "400"],
)
async def test_reads_and_listings_follow_a_bucket_to_its_region(server, options, refusal, given):
    server.guard = lambda request: None if "/eu-west-1/" in credentials(request)[0] else refusal
    async with connected(options=options | given) as remote:
        assert [await remote.read(URL, 9) for _ in range(2)] == [b"a"] * 2
    assert list(map(is_signed_url, server.requests)) == [True] * 3
    for pattern in ("*", "a*", "**"):
        assert find_shards([f"s3://bucket/{pattern}"], Storage(options=options | given)) == [URL]


async def test_a_region_that_is_no_name_is_not_followed(server, options):
    server.guard = lambda request: (301, {"x-amz-bucket-region": "localhost/x"}, b"")
    assert await failure(URL, options) == Cause.REGION.value
    with pytest.raises(ConfigError, match="another region"):
        find_shards(["s3://bucket/*"], Storage(options=options))
    assert not any("localhost" in credentials(request)[0] for request in server.requests)


@pytest.mark.parametrize("region", [{}, {"x-amz-bucket-region": "eu-west-1"}])
async def test_a_redirect_takes_no_token_to_another_host(server, options, region):
    def redirect(request):
        if "/eu-west-1/" not in credentials(request)[0]:
            return 307, {"Location": other.url + request[0], **region}, b""

    with Server() as other:
        server.guard, other.guard = redirect, lambda request: DENIED
        if region:
            assert await read(URL, options) == b"a"
        else:
            assert "AccessDenied" in await failure(URL, options)
    assert list(map(credentials, other.requests)) == [("", None)]


async def test_a_gateway_may_redirect_to_a_url_that_it_has_signed(server, options):
    with Server() as other:
        other.files["b"] = b"b"
        server.faults[NAME] = [(307, {"Location": f"{other.url}/b?X-Amz-Signature=its0wn"}, b"")]
        assert await read(URL, options) == b"b"
    assert other.requests[0][0] == "/b?X-Amz-Signature=its0wn"


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize("key", ["/a.jpg", "a.jpg/", "", "./a.jpg", "x/../a.jpg", "a.jpg\n"])
async def test_a_key_that_cannot_be_sent_as_it_is_gives_no_other_object(server, route, key):
    assert await failure(*reach(route, server.url, key)) == Cause.ODD_KEY.value
    assert server.requests == []
