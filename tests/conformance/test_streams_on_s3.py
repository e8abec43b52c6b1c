"""Two ranks read shards from moto's S3 server, are killed, and resume."""

import json
import os
import subprocess
import sys

import pytest

from tests.conformance.test_s3 import SECRET, client, endpoint  # noqa: F401
from tests.streams.shards import contents

SHARDS, RECORDS, EPOCHS = 7, 24, 2
JOB = f"""
import json, os, sys, time, zlib
import asyncreader as ar
from asyncreader import sources

kind, endpoint, checkpoint, last_step = sys.argv[1:]
keys = {{"access_key_id": "dummy", "secret_access_key": "{SECRET}"}}
storage = sources.Storage(options={{"endpoint": endpoint, **keys}})
make = {{"tar": sources.TarShards, "parquet": sources.Parquet}}[kind]
shards = make(f"s3://data/job/*.{{kind}}", shuffle=True, interleave=2, storage=storage)

def augment(sample, ctx):
    return {{"label": sample["label"], "x": zlib.crc32(sample["data"]) ^ ctx.rng.integers(1 << 30)}}

reader = ar.Reader(
    sources.ShuffleBuffer(shards, 20), augment, batch_size=5, shard=True, workers=1,
    epoch_size={SHARDS * RECORDS},
)
steps = []
if os.path.exists(checkpoint):
    steps, state = json.load(open(checkpoint))
    reader.load_state_dict(state)
with reader:
    for epoch in range(reader.current_epoch, {EPOCHS}):
        for batch in reader.epoch(epoch):
            steps.append([epoch, *(batch[name][batch.valid].tolist() for name in ("label", "x"))])
            if len(steps) % 3 == 0:
                with open(checkpoint, "w") as file:
                    json.dump([steps, reader.state_dict()], file)
            if len(steps) == int(last_step):
                print("at work", flush=True)
                time.sleep(60)
print(json.dumps(steps))
"""


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_two_ranks_are_killed_and_miss_and_repeat_nothing(kind, client, endpoint, tmp_path):  # noqa: F811
    for name, content in contents(kind, [RECORDS] * SHARDS, size=20_000).items():
        client.put_object(Bucket="data", Key=f"job/{name}", Body=content)

    def run(name, killed_at=0):
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", JOB, kind, endpoint, f"{name}-{rank}", str(killed_at)],
                env={**os.environ, "RANK": str(rank), "WORLD_SIZE": "2"},
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(2)
        ]
        lines = []
        for process in ranks:
            with process:
                lines.append(process.stdout.readline())
                if killed_at:
                    process.kill()
        return lines

    for step in (8, 25):
        assert run("killed", step) == ["at work\n"] * 2
    first, second = map(json.loads, resumed := run("killed"))
    assert resumed == run("undisturbed")
    assert len(first) == len(second) == EPOCHS * 17
    for epoch in range(EPOCHS):
        seen = [label for its, labels, _ in first + second if its == epoch for label in labels]
        assert sorted(seen) == list(range(SHARDS * RECORDS))
