"""The user's connection to Ray."""

from __future__ import annotations

import sys
from typing import Any

from asyncreader import ConfigError


def connected_ray() -> Any:
    """The `ray` module. Ask before every call: unconnected, Ray would start a cluster itself."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        raise ConfigError(
            "RayPool needs a connection to Ray: install the `ray` extra, call ray.init() before "
            "opening the pool, and close the pool before ray.shutdown()."
        )
    return ray
