"""What torch's DataLoader lacks: seeds, states, and faults that have names."""

import itertools
import json
import logging
import os
import random

import albumentations
import numpy as np
import pytest
import torch
from torch.utils import data

import asyncreader as ar
from asyncreader_torch import DataLoader

from .data import Batched, Faulty, Noisy, ShuffledStream, Stream, same

SEEDINGS = {
    "seed": lambda n: {"seed": n},
    "generator": lambda n: {"generator": torch.Generator().manual_seed(n)},
    "manual_seed": lambda n: torch.manual_seed(n) and {},
}


def flat(loader):
    return [value for batch in loader for value in batch.tolist()]


@pytest.mark.parametrize("seeding", SEEDINGS)
def test_a_seed_gives_the_same_batches_with_any_number_of_workers(ours, seeding):
    def two_epochs(seed, workers):
        loader = ours(Noisy(), 4, shuffle=True, num_workers=workers, **SEEDINGS[seeding](seed))
        return [*loader, *loader]

    batches = two_epochs(1, 0)
    same(two_epochs(1, 2), batches)
    draws = torch.cat([draws for _, draws in batches + two_epochs(2, 0)])
    assert len(draws.unique()) == draws.numel() == 4 * 26 * 7


@pytest.mark.parametrize("dataset", [Noisy(), ShuffledStream()])
def test_without_workers_the_scripts_generators_are_left_alone(dataset):
    def draws(run):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        run()
        return random.random(), np.random.random(), torch.rand(1).item()

    assert draws(lambda: list(DataLoader(dataset, 4, seed=3))) == draws(bool)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("base", [data.Dataset, data.IterableDataset])
def test_albumentations_repeats_no_draw(ours, base, persistent):
    class Augmented(base):
        transform = albumentations.Compose([albumentations.GaussNoise(p=1)], seed=7)

        def __len__(self):
            return 8

        def __getitem__(self, index):
            return self.transform(image=np.full((8, 8, 3), 128, np.uint8))["image"].tobytes()

        def __iter__(self):
            return (self[n] for n in range(4))

    def images():
        loader = ours(Augmented(), 2, num_workers=2, seed=1, persistent_workers=persistent)
        return [image for _ in range(2) for batch in loader for image in batch]

    first = images()
    assert len(set(first)) == 16 and images() == first


class Shuffler:
    """Draws from a generator of its own, and from NumPy's global one."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 26

    def __iter__(self):
        return iter(self.rng.permutation(26)[np.random.permutation(26)].tolist())


RESUMED = {
    **{n: lambda f=f: (Noisy(), {"shuffle": True, **f(1)}) for n, f in SEEDINGS.items()},
    "own sampler": lambda: (Noisy(), {"sampler": Shuffler()}),
    "iterable": lambda: (ShuffledStream(), {}),
    "uneven iterable": lambda: (Stream(), {}),
}


@pytest.mark.parametrize(
    ("workers", "options"),
    [(0, {}), (2, {}), (2, {"persistent_workers": True})],
    ids=["inline", "workers", "persistent"],
)
@pytest.mark.parametrize("case", RESUMED)
def test_a_state_resumes_at_every_step_and_into_the_next_epoch(ours, case, workers, options):
    def build():
        dataset, own = RESUMED[case]()
        return ours(dataset, 7, num_workers=workers, **own, **options)

    loader, batches = build(), []
    states = [json.dumps(loader.state_dict())]
    for _ in range(2):
        for batch in loader:
            batches.append(batch)
            states.append(json.dumps(loader.state_dict()))
    for step, state in enumerate(states):
        resumed = build()
        torch.rand(5), np.random.rand(5)
        resumed.load_state_dict(json.loads(state))
        assert json.dumps(resumed.state_dict()) == state
        epochs = range(resumed.reader.current_epoch, 2)
        same([batch for _ in epochs for batch in resumed], batches[step:])


def test_a_state_resumes_on_other_workers_and_restores_the_samplers_epoch(ours):
    def build(workers):
        return ours(Noisy(), 4, sampler=data.DistributedSampler(Noisy(), 1, 0), num_workers=workers)

    loader, resumed = build(2), build(0)
    loader.set_epoch(3)
    next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    same(list(resumed), list(batches))
    assert resumed.reader.current_epoch == 4


def test_a_state_of_another_loader_is_refused():
    next(iter(loader := DataLoader(range(20), 4)))
    state = loader.state_dict()
    for other, message in [
        (DataLoader(range(21), 4), "size=20"),
        (DataLoader(range(20), 5), "batch_size=4"),
        (DataLoader(range(20), 4, seed=1), "seed=None"),
        (DataLoader(range(20), 4, sampler=range(19, -1, -1)), "does not give the same steps"),
    ]:
        with pytest.raises(ar.ConfigError, match=message):
            other.load_state_dict(state)
            next(iter(other))
    with pytest.raises(ar.ConfigError, match="not a DataLoader's state"):
        loader.load_state_dict({"epoch": 1})


@pytest.mark.parametrize("kind", [Noisy, ShuffledStream])
def test_a_killed_worker_changes_no_batch(ours, kind, tmp_path):
    expected = list(ours(kind(), 4, num_workers=2, seed=1))
    same(list(ours(kind(tmp_path / "died"), 4, num_workers=2, seed=1)), expected)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_sample_is_named_and_the_next_batch_can_be_had(ours, workers):
    batches = iter(ours(Faulty(raises={5}), 4, num_workers=workers))
    assert next(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(ar.SampleError, match="sample 5: ValueError: bad 5") as caught:
        next(batches)
    assert caught.value.index == 5 and "__getitem__" in caught.value.traceback
    assert flat(batches) == [8, 9, 10, 11]


@pytest.mark.parametrize("workers", [0, 2])
def test_bad_samples_are_skipped_or_replaced(ours, workers, caplog):
    dataset = Faulty(raises={1, 4, 5, 6, 7})
    loader = ours(dataset, 4, num_workers=workers, on_error="skip")
    with caplog.at_level(logging.WARNING):
        assert [batch.tolist() for batch in loader] == [[0, 2, 3], [8, 9, 10, 11]]
    assert [error.index for error in loader.reader.failures] == [1, 4, 5, 6, 7]
    assert "of 12 samples, 5 failed" in caplog.text and loader.reader.stats().samples == 7

    replaced = flat(ours(dataset, 4, num_workers=workers, on_error="replace", seed=1))
    assert len(replaced) == 12 and set(replaced) == {0, 2, 3, 8, 9, 10, 11}
    assert replaced == flat(ours(dataset, 4, on_error="replace", seed=1))

    whole = ours(Batched({2}), 4, num_workers=workers, collate_fn=dict, on_error="skip")
    assert next(iter(whole))["x"].tolist() == [0, 2, 6] and whole.reader.failures[0].index == 2


def test_too_many_errors_end_the_pass_for_good():
    batches = iter(DataLoader(Faulty(raises={1, 5}), 4, on_error="skip", max_errors=1))
    next(batches)
    for _ in range(2):
        with pytest.raises(ar.ReaderError, match="more than max_errors=1"):
            next(batches)
    with pytest.raises(ar.ReaderError, match="No sample is left"):
        list(DataLoader(Faulty(2, raises={0, 1}), on_error="skip"))


@pytest.mark.parametrize("workers", [0, 2])
def test_other_errors_come_in_their_turn(ours, workers):
    def sampler():
        yield from (0, 1)
        raise KeyError("the sampler's")

    class Breaks(data.IterableDataset):
        def __iter__(self):
            yield from (0, 1)
            raise OSError("the stream's")

    for loader, kind, message in [
        (ours(range(9), sampler=sampler(), num_workers=workers), KeyError, "the sampler's"),
        (ours(Breaks(), 2, num_workers=workers), ar.SampleError, "after 2 samples.*the stream's"),
    ]:
        batches = iter(loader)
        assert next(batches).tolist()[0] == 0
        for _ in range(2):
            with pytest.raises(kind, match=message):
                list(batches)
    with pytest.raises(ar.SampleError, match=r"batch that begins with sample 0 failed.*equal size"):
        list(ours([torch.ones(1), torch.ones(2)], 2, num_workers=workers))


def test_an_error_in_worker_init_fn_is_reported(ours):
    with pytest.raises(ar.ConfigError, match="worker_init_fn: ZeroDivisionError"):
        list(ours(range(4), num_workers=2, worker_init_fn=lambda _: 1 / 0))


def test_timeout_raises_as_torchs_does(ours):
    batches = iter(ours(Faulty(2, sleeps={1: 1.5}), num_workers=2, timeout=0.3))
    next(batches)
    with pytest.raises(RuntimeError, match=r"timed out after 0\.3 seconds"):
        next(batches)


def test_a_sample_that_hangs_or_kills_its_worker_fails_alone(ours, monkeypatch):
    class Deadly(Faulty):
        def __getitem__(self, index):
            return os._exit(3) if index == 6 else super().__getitem__(index)

    monkeypatch.setattr("asyncreader_torch._lane.MOST_DEATHS", 2)  # Each costs torch's import.
    dataset = Deadly(8, sleeps={1: 600})
    loader = ours(dataset, 4, num_workers=2, on_error="skip", sample_timeout=1)
    assert flat(loader) == [0, 2, 3, 4, 5, 7]
    hung, died = loader.reader.failures
    assert (hung.index, died.index) == (1, 6)
    assert "stuck for over 1 s" in hung.reason and "__getitem__" in hung.traceback
    assert "exited with status 3" in died.reason


def test_an_endless_sampler_is_read_only_a_little_ahead(ours):
    keys = itertools.count()
    batches = iter(ours(range(10**9), sampler=keys, num_workers=2))
    assert [next(batches).item() for _ in range(3)] == [0, 1, 2]
    assert next(keys) <= 3 + 2 * 2
