"""The same numbered records in each format of shard."""

import gzip
import io
import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq

from asyncreader import sources
from tests.remote.tars import payload, shard

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def json_lines(labels, size=20):
    lines = (json.dumps({"label": n, "text": payload(n, size).hex()}) + "\n" for n in labels)
    return "".join(lines).encode()


def parquet_of(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def parquet(labels, size=20, **options):
    images = pa.array([{"bytes": payload(n, size), "path": None} for n in labels], IMAGE)
    columns = {"image": images, "label": pa.array(labels, pa.int64())}
    return parquet_of(columns, **{"row_group_size": 3, **options})


FORMATS = {
    "tar": (sources.TarShards, shard),
    "tar.gz": (sources.TarShards, lambda *content: gzip.compress(shard(*content), 1, mtime=0)),
    "jsonl": (sources.JSONLines, json_lines),
    "jsonl.gz": (sources.JSONLines, lambda *what: gzip.compress(json_lines(*what), 1, mtime=0)),
    "parquet": (sources.Parquet, parquet),
}


def contents(kind, lengths, first=0, size=20):
    """The shards by name. Their records have the labels from `first` on."""
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=first))
    return {f"{n:03}.{kind}": FORMATS[kind][1](range(*edge), size) for n, edge in enumerate(edges)}


def on_disk(folder, kind, lengths, first=0):
    """A function that makes the source anew, as a new process would."""
    folder.mkdir(exist_ok=True)
    for name, content in contents(kind, lengths, first).items():
        (folder / name).write_bytes(content)
    return lambda **options: FORMATS[kind][0](folder / f"*.{kind}", **options)


def on_server(server, kind, lengths, size=20):
    server.files.update(contents(kind, lengths, size=size))
    pattern = f"{server.url}/{{000..{len(lengths) - 1:03}}}.{kind}"
    return lambda **options: FORMATS[kind][0](pattern, **options)


def labels(batches):
    return [int(label) for batch in batches for label in batch["label"][batch.valid]]
