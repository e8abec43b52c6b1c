"""What an earlier release stored resumes with the batches that it would have given."""

import gzip
import json

import pytest

from .stored_states import FILE, LOADERS, rest_of

STORED = json.loads(gzip.decompress(FILE.read_bytes()))


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_of_version_1_resumes_exactly_also_after_it_is_saved_again(name):
    for state, expected in STORED[name]:
        assert state["version"] == 1
        loader, again = LOADERS[name](), LOADERS[name]()
        loader.load_state_dict(state)
        assert rest_of(loader) == expected
        loader.load_state_dict(state)
        next(iter(loader))
        again.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert rest_of(again) == expected[1:]
