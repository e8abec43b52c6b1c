"""Proxies, certificates and redirects, which must mean the same to both HTTP libraries."""

import ssl

import pytest

from asyncreader import ConfigError
from asyncreader.sources import Storage
from asyncreader.storage.failures import Cause
from asyncreader.storage.patterns import find_shards
from tests.remote.clients import failure, reach, read
from tests.remote.server import Server

pytestmark = pytest.mark.anyio
NAME = "bucket/a.jpg"
EACH_SCHEME = pytest.mark.parametrize("route", ["http", "s3", "gs", "az"])


@pytest.fixture
def proxy(server):
    server.files[NAME] = b"direct"
    with Server() as running:
        running.files[f"{server.url}/{NAME}"[1:]] = b"by proxy"
        yield running


@pytest.fixture
def secure(server, certificate, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with Server(certificate[0]) as running:
        running.files[NAME] = b"secure"
        yield running


def redirect(url):
    return [(307, {"Location": url}, b"")]


@EACH_SCHEME
async def test_a_proxy_comes_from_options_and_then_the_environment(
    server, proxy, monkeypatch, route
):
    where = reach(route, server.url)
    assert await read(*where, client_options={"proxy_url": proxy.url}) == b"by proxy"
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert await read(*where) == b"by proxy"
    options = {"proxy_url": proxy.url, "proxy_excludes": "127.0.0.0/8"}
    assert await read(*where, client_options=options) == b"direct"


@EACH_SCHEME
@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("example.com, 127.0.0.1", b"direct"),
        ("127.0.0.1:{port}", b"direct"),
        ("[::1]:80,::1,*", b"direct"),
        ("127.0.0.1:1,,27.0.0.1", b"by proxy"),
    ],
)
async def test_no_proxy(server, proxy, monkeypatch, route, entries, expected):
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", entries.format(port=server.server_port))
    assert await read(*reach(route, server.url)) == expected


@EACH_SCHEME
async def test_each_url_of_a_redirect_has_its_own_proxy(server, proxy, monkeypatch, route):
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "localhost")
    inside = server.url.replace("127.0.0.1", "localhost")
    server.faults[NAME] = redirect(f"{server.url}/{NAME}")
    assert await read(*reach(route, inside)) == b"by proxy"
    proxy.faults[f"{server.url}/{NAME}"[1:]] = redirect(f"{inside}/{NAME}")
    assert await read(*reach(route, server.url)) == b"direct"


@EACH_SCHEME
async def test_a_socks_proxy_is_refused_and_not_gone_round(server, proxy, monkeypatch, route):
    socks, where = proxy.url.replace("http://", "socks5h://me:secret@"), reach(route, server.url)
    assert "is a socks5h:// one" in await failure(*where, client_options={"proxy_url": socks})
    monkeypatch.setenv("ALL_PROXY", socks)
    assert "secret" not in await failure(*where)
    if route != "http":
        with pytest.raises(ConfigError, match="only HTTP proxies"):
            find_shards([f"{route}://bucket/*"], Storage(options=where[1]))
    assert (server.connections, proxy.connections) == (0, 0)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert await read(*where) == b"direct"


@EACH_SCHEME
async def test_nothing_gets_round_allow_http(server, secure, certificate, route):
    options = {"allow_http": False, "root_certificate": certificate[1]}
    assert "allow_http" in await failure(*reach(route, server.url), client_options=options)
    secure.faults[NAME] = redirect(f"{server.url}/{NAME}")
    reason = await failure(*reach(route, secure.url), client_options=options)
    assert "allow_http" in reason or reason == Cause.REDIRECT.value
    assert server.connections == 0


@EACH_SCHEME
@pytest.mark.parametrize(
    "variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"]
)
async def test_a_bundle_is_trusted(secure, certificate, tmp_path, monkeypatch, route, variable):
    others = "".join(map(ssl.DER_cert_to_PEM_cert, ssl_roots()[:3]))
    (tmp_path / "ca.pem").write_text(
        f"{others}# Autorité\n{certificate[1]}", "utf-8", newline="\r\n"
    )
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    where = reach(route, secure.url)
    if variable == "AWS_CA_BUNDLE" and route != "s3":
        assert await failure(*where) == Cause.CERTIFICATE.value
        return
    assert await read(*where) == b"secure"
    if route == "s3":
        assert find_shards(["s3://bucket/*"], Storage(options=where[1])) == [f"s3://{NAME}"]


def ssl_roots():
    return ssl.create_default_context().get_ca_certs(binary_form=True)


@EACH_SCHEME
async def test_a_bundle_may_be_a_folder_and_a_missing_one_is_named(
    server, secure, certificate, tmp_path, monkeypatch, route
):
    server.files[NAME] = b"plain"
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "certificates"))
    assert "REQUESTS_CA_BUNDLE does not name" in await failure(*reach(route, secure.url))
    assert await read(*reach(route, server.url)) == b"plain"
    (tmp_path / "certificates").mkdir()
    (tmp_path / "certificates" / "0.pem").write_text(certificate[1])
    assert await read(*reach(route, secure.url)) == b"secure"


async def test_credentials_stay_with_their_origin(server):
    headers = {"default_headers": {"Cookie": "a=secret", "X-Team": "vision"}}
    with Server() as other:
        other.files["c"] = b"c"
        server.faults.update(a=redirect("b"), b=redirect(f"{other.url}/c"))
        url = server.url.replace("//", "//me:secret@")
        assert await read(f"{url}/a", client_options=headers) == b"c"
    sent = [(h["Authorization"], h["Cookie"], h["X-Team"]) for _, h in server.requests]
    assert sent == [("Basic bWU6c2VjcmV0", "a=secret", "vision")] * 2
    [(_, there)] = other.requests
    assert (there["Authorization"], there["Cookie"], there["X-Team"]) == (None, None, "vision")


@pytest.mark.parametrize(
    "location", ["file:///a", "ftp://127.0.0.1/a", "s3://b/a", "//[", "http://"]
)
async def test_a_redirect_leads_only_to_http(server, location):
    server.faults["a"] = redirect(location)
    assert await failure(f"{server.url}/a") in (Cause.REDIRECT.value, "the URL has an empty host")
