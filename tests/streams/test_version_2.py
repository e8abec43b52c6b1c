"""States that the release before wrote finish their epoch as it did. Never regenerate them."""

import json
from pathlib import Path

import pytest

import asyncreader as ar
from tests.streams.shards import labels
from tests.streams.trees import build, labels_in, members, write

CASES = list(map(json.loads, Path(__file__).with_name("version_2.jsonl").read_text().splitlines()))


def reader_for(case, folder, pool, state, **changes):
    def label(sample, ctx):
        return {"label": sample["label"]}

    reader = ar.Reader(build(case["tree"], folder), label, pool=pool, **case["options"] | changes)
    reader.load_state_dict(json.loads(json.dumps(state)))
    return reader


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["seed"])
def test_its_epoch_ends_with_the_same_records_also_after_another_resume(case, tmp_path, threads):
    write(case["tree"], tmp_path)
    with reader_for(case, tmp_path, threads, case["state"]) as reader:
        steps = [([], reader.state_dict())]
        steps += [(labels([batch]), reader.state_dict()) for batch in reader]
        following = labels(reader)
    assert [label for its, _ in steps for label in its] == case["rest"]
    known = {n for leaf in members(case["tree"]) if "first" in leaf for n in labels_in(leaf)}
    assert known.issuperset(following)
    for done in {0, len(steps) // 2}:
        assert steps[done][1]["version"] == 3
        with reader_for(case, tmp_path, threads, steps[done][1]) as reader:
            assert labels(reader) == [label for its, _ in steps[done + 1 :] for label in its]
            assert labels(reader) == following
