import os

import pytest

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks the network for its version.


@pytest.fixture(scope="package")
def ours():
    """Builds loaders. Those with two workers all use the same two, which import torch once."""
    from asyncreader_torch import DataLoader

    first = DataLoader([0], num_workers=2)
    workers = first.reader.workers(first)

    def build(*args, **options):
        loader = DataLoader(*args, **options)
        if loader.num_workers == 2:
            loader.reader._workers = workers
        return loader

    yield build
    first.close()
