"""Ways to read from the tests' server. No store is left to look for credentials."""

import asyncio
import contextlib

import pytest

from asyncreader import SampleError
from asyncreader.sources import Storage
from asyncreader.storage.remote import Remote

KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy-secret"}
# Our own client makes the requests on the first two, and obstore on the rest.
DIRECT = ["http", "s3"]
BY_OBSTORE = ["s3 with a provider", "gs", "az"]
ROUTES = DIRECT + BY_OBSTORE


def reach(route, address, name="a.jpg"):
    """The URL of the file `bucket/name` of the server at `address`, and the options for it."""
    options = {
        "http": {},
        "s3": {"endpoint": address, **KEYS},
        "s3 with a provider": {
            "endpoint": address,
            "credential_provider": lambda: {**KEYS, "expires_at": None},
        },
        "gs": {"base_url": address, "skip_signature": True},
        "az": {"endpoint": address, "account_name": "account", "skip_signature": True},
    }
    root = f"{address}/" if route == "http" else f"{route[:2]}://"
    return f"{root}bucket/{name}", options[route]


@contextlib.asynccontextmanager
async def connected(**storage):
    remote = Remote(Storage(**storage))
    try:
        yield remote
    finally:
        await asyncio.to_thread(remote.close)


async def read(url, options=(), max_bytes=1 << 20, **storage):
    async with connected(options=dict(options), **storage) as remote:
        return bytes(await remote.read(url, max_bytes))


async def failure(*where, **settings):
    with pytest.raises(SampleError) as caught:
        await read(*where, **settings)
    error = caught.value
    assert (error.stage, error.__cause__, error.__context__) == ("read", None, None)
    return str(error).removeprefix("cannot be read: ")
