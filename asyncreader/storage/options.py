"""The options for remote storage."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..base.errors import ConfigError

_ENDPOINT = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, repr=False)
class Storage:
    """How to reach `http(s)://`, `s3://`, `gs://` and `az://` URLs.

    `timeout` is the seconds for which a server may stay silent, not a limit on a whole download.
    `retries` is how often a read is tried again after a transient failure; by default, as often
    as fits in two minutes. `options` go to obstore's S3, GCS or Azure store (an endpoint, keys)
    and override the environment. `client_options` are for HTTP (headers, a proxy, certificates).
    """

    timeout: float = 30.0
    retries: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    client_options: Mapping[str, Any] = field(default_factory=dict, hash=False)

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

    def __repr__(self) -> str:
        """Shows no option's value, since any of them may be a secret."""
        options, client_options = (
            ", ".join(f"{key!r}: ..." for key in given)
            for given in (self.options, self.client_options)
        )
        return (
            f"Storage(timeout={self.timeout}, retries={self.retries}, "
            f"options={{{options}}}, client_options={{{client_options}}})"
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
