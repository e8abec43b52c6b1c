"""Ranks read shards from moto's S3 server, are killed, and resume as more or fewer."""

import json
import os
import subprocess
import sys
import zlib

import pytest

from tests.conformance.test_s3 import SECRET, client, endpoint  # noqa: F401
from tests.remote.tars import payload
from tests.streams.shards import contents

pytestmark = pytest.mark.long

SHARDS, RECORDS, EPOCHS = 7, 24, 2
JOB = f"""
import json, os, sys, time, zlib
import asyncreader as ar
from asyncreader import sources

kind, endpoint, start, name, last_step = sys.argv[1:]
keys = {{"access_key_id": "dummy", "secret_access_key": "{SECRET}"}}
storage = sources.Storage(options={{"endpoint": endpoint, **keys}})
make = {{"tar": sources.TarShards, "parquet": sources.Parquet}}[kind]
shards = make(f"s3://data/job/*.{{kind}}", shuffle=True, interleave=2)

def augment(sample, ctx):
    return {{"label": sample["label"], "crc": zlib.crc32(sample["data"])}}

reader = ar.Reader(
    sources.ShuffleBuffer(shards, 20), augment, batch_size=5, shard=True, workers=1,
    epoch_size={SHARDS * RECORDS}, storage=storage,
)
if states := json.loads(start):
    reader.load_state_dict(states)
steps = []

def save():
    with open(f"{{name}}-{{os.environ['RANK']}}", "w") as file:
        json.dump([steps, reader.state_dict()], file)

with reader:
    for epoch in range(reader.current_epoch, {EPOCHS}):
        for batch in reader.epoch(epoch):
            steps.append([epoch, *(batch[key][batch.valid].tolist() for key in ("label", "crc"))])
            if len(steps) % 3 == 0:
                save()
            if len(steps) == int(last_step):
                print("at work", flush=True)
                time.sleep(60)
save()
print("done")
"""


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_three_ranks_are_killed_and_go_on_as_two_and_then_five(kind, client, endpoint, tmp_path):  # noqa: F811
    for name, content in contents(kind, [RECORDS] * SHARDS, size=20_000).items():
        client.put_object(Bucket="data", Key=f"job/{name}", Body=content)
    states, steps = [], []
    for ranks, killed_at in [(3, 4), (2, 8), (5, 0)]:  # All within the first epoch.
        arguments = [kind, endpoint, json.dumps(states), str(ranks), str(killed_at)]
        processes = [
            subprocess.Popen(
                [sys.executable, "-c", JOB, *arguments],
                env={**os.environ, "RANK": str(rank), "WORLD_SIZE": str(ranks)},
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(ranks)
        ]
        lines = []
        for process in processes:
            with process:
                lines.append(process.stdout.readline())
                if killed_at:
                    process.kill()
        assert lines == ["at work\n" if killed_at else "done\n"] * ranks
        saved = [json.loads((tmp_path / f"{ranks}-{rank}").read_text()) for rank in range(ranks)]
        assert len({len(its) for its, _ in saved}) == 1
        states = [state for _, state in saved]
        steps += (step for its, _ in saved for step in its)
    expected = [(n, zlib.crc32(payload(n, 20_000))) for n in range(SHARDS * RECORDS)]
    for epoch in range(EPOCHS):
        rows = [
            row for its, *columns in steps if its == epoch for row in zip(*columns, strict=True)
        ]
        assert sorted(rows) == expected
