"""The tests of tests/ops/test_defaults.py, through `from_reader`."""

import numpy as np
import pytest

import asyncreader as ar
from asyncreader_torch import DataLoader
from tests.ops import test_defaults

globals().update({name: test for name, test in vars(test_defaults).items() if "test_" in name})


@pytest.fixture
def door():
    def by_from_reader(record, chain, **options):
        records = record if isinstance(record, list) else [record]
        reader = ar.Reader(records, chain, batch_size=len(records), workers=0, **options)
        [batch] = DataLoader.from_reader(reader)
        return {n: np.asarray(v) if hasattr(v, "numpy") else v for n, v in batch.items()}

    return by_from_reader
