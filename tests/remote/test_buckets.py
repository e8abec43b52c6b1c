"""Options against the environment, and what a wildcard lists."""

import base64
from datetime import timedelta
from urllib.parse import parse_qsl, unquote, urlsplit

import obstore
import pytest

from asyncreader import ConfigError, ReaderError
from asyncreader.sources import JSONLines, Storage, TarShards
from asyncreader.storage import http
from asyncreader.storage.patterns import find_shards
from tests.remote.clients import KEYS, failure, lines, numbers, reach, read
from tests.remote.server import Server, credentials
from tests.remote.tars import labels_of, shard

pytestmark = pytest.mark.anyio
OTHER_KEYS = {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other"}


@pytest.fixture
def environment(server, monkeypatch):
    server.files["bucket/a.jpg"] = b"a"
    return lambda **variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.mark.parametrize("prefix", ["", "aws_", "AWS_"])
async def test_s3_options_beat_the_environment_in_reads_and_listings(server, environment, prefix):
    given = {"endpoint_url": server.url, "default_region": "ours", **KEYS}
    options = {prefix + key: value for key, value in given.items()}
    with Server() as other:
        environment(**OTHER_KEYS, AWS_SESSION_TOKEN="other", AWS_SKIP_SIGNATURE="true")
        environment(AWS_ENDPOINT_URL_S3=other.url, AWS_ENDPOINT=other.url, AWS_REGION="other")
        assert await read("s3://bucket/a.jpg", options) == b"a"
        assert find_shards(["s3://bucket/*"], Storage(options=options)) == ["s3://bucket/a.jpg"]
    for scope, token in map(credentials, server.requests):
        assert scope.startswith("dummy/") and "/ours/s3/" in scope
        assert token is None


async def test_the_environment_gives_what_options_leave_out(server, environment):
    environment(**OTHER_KEYS, AWS_SESSION_TOKEN="token", AWS_ENDPOINT_URL_S3=server.url)
    environment(AWS_DEFAULT_REGION="north")
    assert await read("s3://bucket/a.jpg", {"request_payer": True}) == b"a"
    assert await read("s3://bucket/a.jpg", {"skip_signature": True}) == b"a"
    signed, (target, unsigned) = server.requests
    scope, token = credentials(signed)
    assert scope.startswith("other/") and "/north/s3/" in scope
    assert token == "token" and "x-amz-request-payer=requester" in signed[0]
    assert (target, unsigned["Authorization"]) == ("/bucket/a.jpg", None)


async def test_azure_options_beat_another_kind_of_credential(server, environment):
    key = base64.b64encode(b"dummy").decode()
    environment(AZURE_STORAGE_TOKEN="other", AZURE_STORAGE_ACCOUNT_KEY=key)
    options = {"endpoint": server.url, "account_name": "account"}
    await read("az://bucket/a.jpg", options | {"account_key": key})
    await read("az://bucket/a.jpg", options | {"sas_token": "sig=ours"})
    (_, by_key), (target, by_query) = server.requests
    assert by_key["Authorization"].startswith("SharedKey account:")
    assert (target, by_query["Authorization"]) == ("/bucket/a.jpg?sig=ours", None)


@pytest.mark.parametrize("in_options", [True, False])
async def test_a_redirect_takes_no_azure_signature_along(server, environment, in_options):
    options = {"endpoint": server.url, "account_name": "account"}
    if in_options:
        options["sas_token"] = "sv=1&sig=secret"
    else:
        environment(AZURE_STORAGE_SAS_KEY="sv=1&sig=secret")
    with Server() as other:
        other.files["b"] = b"b"
        server.faults["bucket/a.jpg"] = [(307, {"Location": f"{other.url}/b"}, b"")]
        assert await read("az://bucket/a.jpg", options) == b"b"
    [(target, headers)] = other.requests
    assert server.requests[0][0] == "/bucket/a.jpg?sv=1&sig=secret"
    assert "secret" not in f"{target} {headers}"


def blobs(*entries, marker=""):
    """A page of Azure's List Blobs."""
    body = f"<Blobs>{''.join(entries)}</Blobs><NextMarker>{marker}</NextMarker>"
    return 200, {}, f"\ufeff<EnumerationResults>{body}</EnumerationResults>".encode()


def blob(name, size=1, kind="file", attributes=""):
    facts = f"<Content-Length>{size}</Content-Length><ResourceType>{kind}</ResourceType>"
    return f"<Blob><Name {attributes}>{name}</Name><Properties>{facts}</Properties></Blob>"


def find_with_signature(server, pattern):
    options = {"endpoint": server.url, "account_name": "account", "sas_token": "sv=1&sig=secret"}
    found = find_shards([f"az://bucket/{pattern}"], Storage(options=options))
    return [url.removeprefix("az://bucket/") for url in found]


@pytest.mark.parametrize("pattern", ["d/*", "d/**"])
def test_a_redirected_listing_takes_no_azure_signature_along(server, pattern):
    with Server() as other:
        other.guard = lambda request: blobs(blob("d/a"))
        server.guard = lambda request: (307, {"Location": f"{other.url}/b"}, b"")
        assert find_with_signature(server, pattern) == ["d/a"]
    [(target, headers)] = other.requests
    assert "secret" not in f"{target} {headers}"


def test_an_azure_listing_follows_pages_and_retries_each(server):
    folder = "<BlobPrefix><Name>d é/s-old/</Name></BlobPrefix>"
    first = blobs(blob("d é/s&amp;1"), folder, marker="2!a+b=")
    last = blobs(blob("d%20%C3%A9/s%EF%BF%BE", attributes='Encoded="true"'))
    server.faults["bucket"] = [first, 503, blobs(marker="3"), last, blobs(blob("d é/s-old/a"))]
    assert find_with_signature(server, "d é/s*") == ["d é/s&1", "d é/s-old/a", "d é/s\ufffe"]
    common = {"restype": "container", "comp": "list", "sv": "1", "sig": "secret"}
    common |= {"prefix": "d é/s", "delimiter": "/"}
    *queries, inside = [dict(parse_qsl(urlsplit(target).query)) for target, _ in server.requests]
    assert queries == [common, *(common | {"marker": m} for m in ("2!a+b=", "2!a+b=", "3"))]
    assert inside["prefix"] == "d é/s-old/" and "delimiter" not in inside


def test_an_azure_folder_is_no_file_however_it_is_marked(server):
    markers = blob("d/", 0), blob("d/a", 0), blob("d/b/", 0), blob("d/c", 0, "directory")
    server.guard = lambda request: blobs(*markers, blob("d/a/1"), blob("d/empty", 0))
    assert find_with_signature(server, "d/**") == ["d/a/1", "d/empty"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (blobs(blob("a"), marker="1"), "round in a circle"),
        ((200, {}, b"<html>Sign in</html>"), "not a list of blobs"),
        ((200, {}, blobs(blob("a"))[2][:-9]), "not a list of blobs"),
        (403, "403"),
    ],
)
def test_an_azure_listing_that_fails_says_why_and_keeps_the_signature(server, reply, words):
    server.guard = lambda request: reply
    with pytest.raises(ConfigError, match=words) as caught:
        find_with_signature(server, "*")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    "mark", [{"x-ms-meta-hdi_isfolder": "true"}, {"x-ms-resource-type": "directory"}]
)
def test_a_folders_marker_is_not_read_as_an_empty_shard(server, tmp_path, mark, cached):
    server.files |= {"bucket/a.jsonl": lines(1), "bucket/b.jsonl": b""}
    server.guard = lambda r: (200, mark, b"") if "b.jsonl" in r[0] and not r[1]["Range"] else None
    options = {"endpoint": server.url, "account_name": "account", "sas_token": "sig=a"}
    storage = Storage(options=options, cache=tmp_path if cached else None)
    with pytest.raises(ReaderError, match=r"b\.jsonl.*it is a folder"):
        numbers(JSONLines("az://bucket/{a,b}.jsonl", storage=storage))


@pytest.mark.parametrize("sas", ["?se=1%3A00&sig=a%2Bb%2Fc%3D", "se=1:00&sig=a+b/c="])
async def test_an_azure_signature_is_sent_as_obstore_sends_it(server, sas):
    name = "a b/100%+é?#.jpg"
    server.files[f"bucket/{name}"] = b"a"
    options = {"endpoint": f"{server.url}/", "account_name": "account", "sas_key": sas}
    assert await read(f"az://bucket/{name}", options) == b"a"
    store = obstore.store.AzureStore("bucket", client_options={"allow_http": True}, **options)
    await obstore.get_async(store, name)
    ours, its = (urlsplit(target) for target, _ in server.requests)
    assert (unquote(ours.path), ours.query) == (unquote(its.path), its.query)


@pytest.mark.parametrize("name", ["token", "bearer_token"])
async def test_an_azure_signature_in_the_environment_gives_way(server, environment, name):
    environment(AZURE_STORAGE_SAS_KEY="sig=other")
    await read("az://bucket/a.jpg", {"endpoint": server.url, "account_name": "a", name: "ours"})
    [(target, headers)] = server.requests
    assert (target, headers["Authorization"]) == ("/bucket/a.jpg", "Bearer ours")


async def test_google_options_win_or_the_variable_is_named(server, environment):
    environment(GOOGLE_BEARER_TOKEN="other", GOOGLE_SKIP_SIGNATURE="true")
    await read("gs://bucket/a.jpg", {"base_url": server.url, "bearer_token": "ours"})
    reason = await failure("gs://bucket/a.jpg", {"base_url": server.url, "service_account": "k"})
    assert reason == "GOOGLE_BEARER_TOKEN would override the option service_account: unset it"
    assert [headers["Authorization"] for _, headers in server.requests] == ["Bearer ours"]


@pytest.mark.parametrize("duration", ["1min 30s", "90000ms", "90 seconds", timedelta(seconds=90)])
def test_durations_are_written_as_for_obstore(duration):
    assert http._seconds(duration) == 90


MANY = range(2500)


@pytest.mark.parametrize(
    ("pattern", "others", "requests"),
    [
        ("d/*.tar", [f"d/images/{n}.jpg" for n in MANY], 1),
        ("d/*", ["d/", "d/old/", "d/logs//x.txt"], 1),
        ("d/s-*.tar", [f"d/{start}{n}.jpg" for n in MANY for start in "az"], 1),
        ("d/s-*.tar", [f"d/s-0/{n}.tar" for n in MANY], 2),
        ("d/s-*.tar", ["d/z//x.txt"], 2),
        ("d/s-*", ["d/s-old/"], 2),
        ("?/s-?.tar", [f"images/{n}/s-1.tar" for n in MANY], 2),
        ("d/s-[12].tar", ["d/s-3.tar", "e/s-1.tar"], 1),
    ],
    ids=range(8),
)
def test_a_wildcard_lists_only_what_it_needs(server, pattern, others, requests):
    server.files.update({f"bucket/{key}": b"" if key.endswith("/") else b"x" for key in others})
    server.files.update({f"bucket/d/s-{n}.tar": shard([n]) for n in (2, 1)})
    url, options = reach("s3", server.url, pattern)
    shards = TarShards(url, storage=Storage(options=options))
    assert len(server.requests) <= requests
    assert labels_of(shards) == [1, 2]


@pytest.mark.parametrize("pattern", ["s*", "*"])
def test_a_listing_follows_pages_and_is_retried(server, pattern):
    names = sorted(["s", *(f"s{n}" for n in MANY)])
    server.files.update({f"bucket/{name}": b"x" for name in names})
    server.faults["bucket"] = [None, 503]
    url, options = reach("s3", server.url, pattern)
    assert find_shards([url], Storage(options=options)) == [f"s3://bucket/{n}" for n in names]


def test_a_server_that_lists_in_no_order_loses_no_shard(server):
    server.files.update({f"bucket/{name}": b"x" for name in ("s1", "z", "s0")})
    server.order = list
    url, options = reach("s3", server.url, "s*")
    assert find_shards([url], Storage(options=options)) == ["s3://bucket/s0", "s3://bucket/s1"]
