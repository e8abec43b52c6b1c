"""Makes `Storage.options` win over the environment.

obstore merges the two key by key. So a variable still wins if it sets another key for the same
thing, such as a second name for the endpoint or a kind of credential that obstore tries first.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode

from .failures import RequestFailed
from .options import is_true

_PREFIXES = {"s3": "aws_", "gs": "google_", "az": "azure_storage_|azure_"}
_ALIASES = {
    "endpoint_url": "endpoint",
    "session_token": "token",
    "access_key": "account_key",
    "master_key": "account_key",
    "sas_token": "sas_key",
    "service_account_path": "service_account",
}
# The options that give credentials, in the order in which obstore tries them.
_CREDENTIALS = {
    "s3": (
        "access_key_id",
        "web_identity_token_file",
        "container_credentials_relative_uri",
        "container_credentials_full_uri",
    ),
    "gs": ("bearer_token", "service_account", "service_account_key", "application_credentials"),
    "az": ("token", "account_key", "federated_token_file", "client_secret", "sas_key"),
}
_AZURE_TYPES = {
    "token": "bearer_token",
    "account_key": "access_key",
    "federated_token_file": "workload_identity",
    "client_secret": "client_secret",
    "sas_key": "sas_token",
}
_OBSTORE_VARIABLES = {"proxy_url", "allow_invalid_certificates"}  # Our client knows neither.


class Settings(NamedTuple):
    """`arguments` are for obstore's store, which talks to `endpoint`.

    For S3, `direct` says that our own client can make the requests, to URLs that obstore signs. It
    need not look for credentials first if they are `at_hand`. For Azure, our client can if it has
    a shared access signature: the query `sas`.
    """

    arguments: dict[str, Any]
    endpoint: str
    region: str = ""
    direct: bool = False
    anonymous: bool = False
    at_hand: bool = False
    sas: str = ""


def settings_for(scheme: str, options: Mapping[str, Any], region: str | None = None) -> Settings:
    """`region` is where the bucket has turned out to be."""
    arguments = dict(options)
    arguments |= arguments.pop("config", {})
    if region is not None:
        arguments = {k: v for k, v in arguments.items() if _plain(scheme, k) != "region"}
        arguments["region"] = region
    given = {_plain(scheme, key): value for key, value in arguments.items()}
    variables = {
        _plain(scheme, name): name
        for name in os.environ
        if name.isupper() and re.match(_PREFIXES[scheme], name.lower())
    }
    credential = next((key for key in _CREDENTIALS[scheme] if key in given), None)
    provided = "credential_provider" in given
    if (credential or provided) and "skip_signature" not in given:
        arguments["skip_signature"] = given["skip_signature"] = False
    if credential and not provided and not is_true(given["skip_signature"]):
        if scheme != "az":
            _check_rivals(scheme, credential, variables)
        elif "credential_type" not in given:
            arguments["credential_type"] = _AZURE_TYPES[credential]
    environment = {key: os.environ[name] for key, name in variables.items()}
    if scheme == "s3":
        return _for_s3(arguments, given, environment)
    if scheme == "az":
        return _for_azure(arguments, given, environment)
    merged = environment | given
    return Settings(arguments, merged.get("base_url", "https://storage.googleapis.com"))


def _for_azure(
    arguments: dict[str, Any], given: dict[str, Any], environment: dict[str, str]
) -> Settings:
    merged = environment | given
    usual = f"https://{merged.get('account_name', 'account')}.blob.core.windows.net"
    if emulated := is_true(merged.get("use_emulator")):
        usual = os.environ.get("AZURITE_BLOB_STORAGE_URL", "http://127.0.0.1:10000")
    endpoint = merged.get("endpoint", usual)
    first = next((_AZURE_TYPES[key] for key in _CREDENTIALS["az"] if key in merged), None)
    kind = arguments.get("credential_type", merged.get("credential_type", first))
    unused = "credential_provider" in given or is_true(merged.get("skip_signature"))
    fabric = is_true(merged.get("use_fabric_endpoint")) or "fabric_session_token" in merged
    special = emulated or fabric or environment.keys() & _OBSTORE_VARIABLES
    if kind != "sas_token" or unused or special:
        return Settings(arguments, endpoint)
    # As obstore does, this takes a signature with or without its escapes.
    pairs = unquote(merged.get("sas_key", "")).lstrip("?").split("&")
    sas = urlencode([pair.strip().partition("=")[::2] for pair in pairs if pair.strip()])
    return Settings(arguments, endpoint, sas=sas)


def _for_s3(
    arguments: dict[str, Any], given: dict[str, Any], environment: dict[str, str]
) -> Settings:
    if "endpoint" in given and "endpoint_url_s3" not in given:
        arguments["aws_endpoint_url_s3"] = given["endpoint_url_s3"] = given["endpoint"]
    if "default_region" in given and "region" not in given:
        arguments["region"] = given["region"] = given["default_region"]
    if "access_key_id" in given:
        environment.pop("token", None)  # It belongs to other keys.
    merged = environment | given
    anonymous = is_true(merged.get("skip_signature"))
    keys = "credential_provider" not in given and {"access_key_id", "secret_access_key"} <= {
        *merged
    }
    if anonymous:  # obstore tells an object's URL only by signing it.
        arguments["credential_provider"] = _provider("none", "none", None)
    elif keys:
        identity, secret = merged["access_key_id"], merged["secret_access_key"]
        arguments["credential_provider"] = _provider(identity, secret, merged.get("token"))
    # Only obstore's own client follows these.
    special = is_true(merged.get("s3_express")) or "sse_customer_key_base64" in merged
    special |= bool(environment.keys() & _OBSTORE_VARIABLES)
    region = merged.get("region", merged.get("default_region", "us-east-1"))
    usual = merged.get("endpoint", f"https://s3.{region}.amazonaws.com")
    endpoint = merged.get("endpoint_url_s3", usual)
    return Settings(arguments, endpoint, region, not special, anonymous, anonymous or keys)


def _plain(scheme: str, key: str) -> str:
    name = re.sub(f"^({_PREFIXES[scheme]})", "", key.lower())
    if (scheme, name) == ("az", "bearer_token"):
        return "token"
    return _ALIASES.get(name, name)


def _check_rivals(scheme: str, credential: str, variables: Mapping[str, str]) -> None:
    """Where obstore cannot be told to pass over a variable, refusing beats a wrong identity."""
    order = _CREDENTIALS[scheme]
    for key in order[: order.index(credential)]:
        if key in variables:
            raise RequestFailed(
                f"{variables[key]} would override the option {credential}: unset it"
            )


def _provider(identity: str, secret: str, token: str | None) -> Callable[[], dict[str, Any]]:
    """Credentials as a whole, so that obstore adds no session token from the environment."""
    found = {"access_key_id": identity, "secret_access_key": secret, "token": token}
    return lambda: {**found, "expires_at": None}
