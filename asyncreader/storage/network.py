"""Which proxy reaches a server, and which certificates are trusted, for both HTTP libraries."""

from __future__ import annotations

import functools
import ipaddress
import os
import re
import ssl
import urllib.request
from pathlib import Path
from typing import Any, NamedTuple

from yarl import URL

from .failures import RequestFailed
from .options import Storage, is_true

# Both libraries read SSL_CERT_FILE and SSL_CERT_DIR themselves.
_BUNDLES, _S3_BUNDLE = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), "AWS_CA_BUNDLE"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*))(?::(\d{1,5}))?")
_LINK_LOCAL = "169.254.0.0/16"  # Where a machine gets its role's credentials.


class Route(NamedTuple):
    """`origin` is the scheme, host and port as they are sent."""

    origin: str
    proxy: str | None
    tls: ssl.SSLContext | bool


class Network:
    """Reads the environment and the certificates once, so make it off the event loop."""

    def __init__(self, storage: Storage) -> None:
        options = self.options = {k.lower(): v for k, v in storage.client_options.items()}
        if "proxy_url" in options:
            self._proxies = {"all": options["proxy_url"], "no": options.get("proxy_excludes", "")}
        else:
            self._proxies = urllib.request.getproxies()
        verifies = not is_true(options.get("allow_invalid_certificates"))
        system = not is_true(options.get("disable_system_certificates"))
        named = (*_BUNDLES, _S3_BUNDLE) if verifies and system else ()
        self._bundles = {
            name: _read_bundle(path)
            for name in named
            if (path := os.environ.get(name)) and path != os.environ.get("SSL_CERT_FILE")
        }
        place = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
        self._tls = {
            s3: verifies and _context(self._roots(s3), place if system else None)
            for s3 in (False, True)
        }
        self.route = functools.lru_cache(256)(self._route)

    def options_for_obstore(self, endpoint: str, s3: bool) -> dict[str, Any]:
        """Client options that make obstore take the route that we would."""
        route, url, options = self.route(endpoint, s3), URL(endpoint), dict(self.options)
        if roots := self._roots(s3):
            options["root_certificate"] = "\n".join(roots)
        if route.proxy is None and (proxy := self._proxy_for(url.scheme)):
            # It knows fewer forms of NO_PROXY, so it is told this host in the plainest.
            options["proxy_url"] = proxy
            options["proxy_excludes"] = f"{url.host},{_LINK_LOCAL},{self._proxies['no']}"
        return options

    def _route(self, address: str, s3: bool) -> Route:
        url = URL(address)
        if url.scheme == "http" and not is_true(self.options.get("allow_http", True)):
            raise RequestFailed("it leads to an http:// URL, and allow_http is off")
        for name, certificates in self._bundles_for(s3).items():
            if url.scheme == "https" and not certificates:
                raise RequestFailed(f"{name} does not name a readable file of PEM certificates")
        proxy = self._proxy_for(url.scheme)
        if any(_covers(entry, url) for entry in re.split(r"[,\s]", self._proxies.get("no", ""))):
            proxy = None
        if proxy and (kind := proxy.partition("://")[0].lower()) not in ("http", "https"):
            raise RequestFailed(
                f"its proxy is a {kind[:10]}:// one, and only HTTP proxies can be used: "
                "name one of those, or add the host to NO_PROXY"
            )
        return Route(str(url), proxy, self._tls[s3])

    def _proxy_for(self, scheme: str) -> str | None:
        proxy: str | None = self._proxies.get(scheme, self._proxies.get("all"))
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy or None

    def _bundles_for(self, s3: bool) -> dict[str, str]:
        return {name: pem for name, pem in self._bundles.items() if s3 or name != _S3_BUNDLE}

    def _roots(self, s3: bool) -> tuple[str, ...]:
        given = [self.options.get(key) for key in ("root_certificate", "proxy_ca_certificate")]
        texts = [pem.decode("latin-1") if isinstance(pem, bytes) else pem for pem in given]
        return tuple(filter(None, dict.fromkeys([*texts, *self._bundles_for(s3).values()])))


def _covers(entry: str, url: URL) -> bool:
    """Whether an entry of NO_PROXY, a domain or a network with perhaps a port, includes the URL."""
    if parts := _HOST_AND_PORT.fullmatch(entry):
        if parts[3] and int(parts[3]) != url.port:
            return False
        entry = parts[1] or parts[2] or ""
    host = url.host or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.lstrip("*.").lower()
        return entry == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))


def _read_bundle(path: str) -> str:
    """The certificates in a file, or in a folder's files. Nothing if they cannot be used."""
    try:
        files = sorted(Path(path).iterdir()) if os.path.isdir(path) else [Path(path)]
        found = [pem for f in files if f.is_file() for pem in _CERTIFICATE.findall(f.read_bytes())]
        text = b"\n".join(dict.fromkeys(found)).decode()
        _context((text,), None)
    except (OSError, RequestFailed):
        return ""
    return text


@functools.lru_cache(8)  # Loading the system's certificates takes tens of milliseconds.
def _context(roots: tuple[str, ...], system: object) -> ssl.SSLContext:
    """`system` tells where the system's certificates are, and is None to leave them out."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if system is not None:
        context.load_default_certs()
    for pem in roots:
        try:
            context.load_verify_locations(cadata=pem)
        except (ssl.SSLError, ValueError, TypeError):
            raise RequestFailed("a certificate in client_options is not PEM text") from None
    return context
