"""The options for remote storage."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..base.checks import byte_count
from ..base.errors import ConfigError
from ..base.text import AnyPath, as_path

_ENDPOINT = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, repr=False)
class Storage:
    """How to reach `http(s)://`, `s3://`, `gs://`, `az://` and `hf://` URLs.

    `timeout` is the seconds for which a server may stay silent, not a limit on a whole download.
    `retries` is how often a read is tried again after a transient failure; by default, as often
    as fits in two minutes. `options` go to obstore's S3, GCS or Azure store (an endpoint, keys)
    and override the environment. `client_options` are for HTTP (headers, a proxy, certificates).

    `cache` is a folder that keeps remote shards for later epochs and runs, up to `cache_size`. The
    processes of a host may share it.
    """

    timeout: float = 30.0
    retries: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    client_options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    cache: AnyPath | None = None
    cache_size: int | str = "50GB"

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf):
            raise ConfigError(f"timeout must be a positive number of seconds: {self.timeout!r}")
        if not (self.retries is None or (isinstance(self.retries, int) and self.retries >= 0)):
            raise ConfigError(f"retries must be a whole number, 0 or more: {self.retries!r}")
        for name in ("options", "client_options"):
            given = getattr(self, name)
            if not isinstance(given, Mapping):
                raise ConfigError(f"{name} must be a dict, not {type(given).__name__}.")
            object.__setattr__(self, name, dict(given))
        for key, value in self.options.items():
            _check_option(key, value)
        object.__setattr__(self, "cache_size", byte_count("cache_size", self.cache_size))
        if self.cache is not None:
            if not (folder := as_path(self.cache, "cache")) or "://" in folder:
                raise ConfigError("cache must be the path of a local folder.")
            object.__setattr__(self, "cache", os.path.abspath(folder))

    def __repr__(self) -> str:
        """Shows no option's value, since any of them may be a secret."""
        options, client_options = (
            ", ".join(f"{key!r}: ..." for key in given)
            for given in (self.options, self.client_options)
        )
        cache = f", cache={self.cache!r}, cache_size={self.cache_size}" if self.cache else ""
        return (
            f"Storage(timeout={self.timeout}, retries={self.retries}, "
            f"options={{{options}}}, client_options={{{client_options}}}{cache})"
        )


def _check_option(key: str, value: object) -> None:
    """Catches the slips on which obstore would panic, or quietly use other credentials."""
    if value is None:
        raise ConfigError(f"The storage option {key!r} is None. Give it a value or leave it out.")
    if not isinstance(value, str):
        return
    if value != value.strip() and not value.lstrip().startswith("{"):  # JSON may end in a newline.
        raise ConfigError(f"The storage option {key!r} starts or ends with white space.")
    if key.lower().endswith(("endpoint", "_url")) and not _ENDPOINT.fullmatch(value):
        raise ConfigError(f"The storage option {key!r} must be an http:// or https:// URL.")


def is_true(value: object) -> bool:
    """A switch as obstore reads it, from an option or the environment."""
    return str(value).lower() in ("1", "true", "on", "yes", "y")
