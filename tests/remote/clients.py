"""Ways to read from the tests' server. No store is left to look for credentials."""

import asyncio
import contextlib

import pytest

from asyncreader import Reader, SampleError
from asyncreader.sources import Storage
from asyncreader.storage.remote import Remote

KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy-secret"}
# Our own client makes the requests on the first three, and obstore on the rest.
DIRECT = ["http", "s3", "s3 with a provider"]
BY_OBSTORE = ["gs", "az"]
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


def numbers(source):
    """The field "n" of an epoch's records."""
    with Reader(source, batch_size=64, workers=0) as reader:
        return [n for batch in reader for n in batch["n"].tolist()]


def lines(*values):
    return b"".join(b'{"n": %d}\n' % value for value in values)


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
