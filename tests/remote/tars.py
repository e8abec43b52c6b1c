"""Small shards for tests."""

import io
import random
import sys
import tarfile

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd


def pack(members, format=tarfile.PAX_FORMAT):
    """An archive of (name, bytes) pairs and bare `TarInfo`s."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return buffer.getvalue()


def payload(label, size=700):
    return random.Random(label).randbytes(size)


def shard(labels, size=700):
    return pack(
        member
        for label in labels
        for member in [(f"{label}.jpg", payload(label, size)), (f"{label}.cls", b"%d" % label)]
    )


def labels_of(records):
    return [record["label"] for record in records]
