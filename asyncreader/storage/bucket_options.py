"""Makes `Storage.options` win over the environment.

obstore merges the two key by key. So a variable still wins if it sets another key for the same
thing, such as a second name for the endpoint or a kind of credential that obstore tries first.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .failures import RequestFailed
from .options import is_true
from .s3_signature import Keys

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


class Settings(NamedTuple):
    """`arguments` are for obstore's store.

    `direct` says that our own client can make the requests, as it can for S3 where there are
    `keys`, or none are needed. `region` and `headers` are for those requests.
    """

    arguments: dict[str, Any]
    direct: bool = False
    keys: Keys | None = None
    region: str = ""
    headers: Mapping[str, str] = {}


def settings_for(scheme: str, options: Mapping[str, Any]) -> Settings:
    arguments = dict(options)
    arguments |= arguments.pop("config", {})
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
    if scheme != "s3":
        return Settings(arguments)
    return _for_s3(arguments, given, {key: os.environ[name] for key, name in variables.items()})


def _for_s3(
    arguments: dict[str, Any], given: dict[str, Any], environment: dict[str, str]
) -> Settings:
    if "endpoint" in given and "endpoint_url_s3" not in given:
        arguments["aws_endpoint_url_s3"] = given["endpoint"]
    if "default_region" in given and "region" not in given:
        arguments["region"] = given["region"] = given["default_region"]
    if "access_key_id" in given:
        environment.pop("token", None)  # It belongs to other keys.
    merged = environment | given
    anonymous, keys = is_true(merged.get("skip_signature")), None
    if anonymous:  # obstore tells an object's URL only by signing it.
        arguments["credential_provider"] = _provider(Keys("none", "none", None))
    elif "credential_provider" not in given and {"access_key_id", "secret_access_key"} <= {*merged}:
        keys = Keys(merged["access_key_id"], merged["secret_access_key"], merged.get("token"))
        arguments["credential_provider"] = _provider(keys)
    # Only obstore's own client follows these.
    special = is_true(merged.get("s3_express")) or "sse_customer_key_base64" in merged
    special |= bool(environment.keys() & {"proxy_url", "allow_invalid_certificates"})
    payer = merged.get("request_payer")
    pays = is_true(payer) or str(payer).lower() == "requester"
    return Settings(
        arguments,
        direct=(anonymous or keys is not None) and not special,
        keys=keys,
        region=merged.get("region", merged.get("default_region", "us-east-1")),
        headers={"x-amz-request-payer": "requester"} if pays else {},
    )


def _plain(scheme: str, key: str) -> str:
    name = re.sub(f"^({_PREFIXES[scheme]})", "", key.lower())
    return _ALIASES.get(name, name)


def _check_rivals(scheme: str, credential: str, variables: Mapping[str, str]) -> None:
    """Where obstore cannot be told to pass over a variable, refusing beats a wrong identity."""
    order = _CREDENTIALS[scheme]
    for key in order[: order.index(credential)]:
        if key in variables:
            raise RequestFailed(
                f"{variables[key]} would override the option {credential}: unset it"
            )


def _provider(keys: Keys) -> Callable[[], dict[str, Any]]:
    """Credentials as a whole, so that obstore adds no session token from the environment."""
    found = {"access_key_id": keys.identity, "secret_access_key": keys.secret, "token": keys.token}
    return lambda: {**found, "expires_at": None}
