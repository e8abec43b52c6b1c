"""What torch's DataLoader lacks: seeds, states, and faults that have names."""

import itertools
import json
import logging
import os
import pickle
import random
import signal
import sys
import urllib.error

import numpy as np
import psutil
import pytest
import torch
from torch.utils import data

import asyncreader as ar
from asyncreader_torch import DataLoader
from tests.engine.support import wait_for

from .data import Batched, Faulty, Noisy, ShuffledStream, Stream, die_once, same

SEEDINGS = {
    "seed": lambda n: {"seed": n},
    "generator": lambda n: {"generator": torch.Generator().manual_seed(n)},
    "manual_seed": lambda n: torch.manual_seed(n) and {},
}


def keys(batches):
    return [batch[0] if isinstance(batch, list) else batch for batch in batches]


def draws(batches):
    """Those from the global generators. torch's workers repeat a data set's own."""
    return {n for _, drawn in batches for n in drawn[:, [0, 1, 5]].flatten().tolist()}


def flat(loader):
    return [value for batch in loader for value in batch.tolist()]


def test_a_seed_gives_the_same_batches_with_any_number_of_workers():
    def two_epochs(seed, workers):
        loader = DataLoader(Noisy(), 4, shuffle=True, num_workers=workers, seed=seed)
        return [*loader, *loader]

    batches = two_epochs(1, 0)
    same(two_epochs(1, 2), batches)
    draws = torch.cat([draws for _, draws in batches + two_epochs(2, 0)])
    assert len(draws.unique()) == draws.numel() == 4 * 26 * 7


@pytest.mark.parametrize("dataset", [Noisy(), ShuffledStream()])
def test_with_a_seed_the_scripts_generators_are_left_alone(dataset):
    def next_draws(run):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        run()
        return random.random(), np.random.random(), torch.rand(1).item()

    assert next_draws(lambda: list(DataLoader(dataset, 4, seed=3))) == next_draws(bool)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("base", [data.Dataset, data.IterableDataset])
def test_albumentations_repeats_no_draw(base, persistent):
    albumentations = pytest.importorskip("albumentations")

    class Augmented(base):
        transform = albumentations.Compose([albumentations.GaussNoise(p=1)], seed=7)

        def __len__(self):
            return 8

        def __getitem__(self, index):
            return self.transform(image=np.full((8, 8, 3), 128, np.uint8))["image"].tobytes()

        def __iter__(self):
            return (self[n] for n in range(4))

    def images():
        loader = DataLoader(Augmented(), 2, num_workers=2, seed=1, persistent_workers=persistent)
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
def test_a_state_resumes_at_every_step_and_into_the_next_epoch(case, workers, options):
    def build():
        dataset, own = RESUMED[case]()
        return DataLoader(dataset, 7, num_workers=workers, **own, **options)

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
        rest = [batch for _ in epochs for batch in resumed]
        if case == "seed" or ("iterable" in case and not options):
            same(rest, batches[step:])
            continue
        if case == "iterable" and step - len(batches) // 2 in (0, 1):
            # A persistent worker that has given nothing of this epoch yet draws afresh.
            assert sorted(torch.cat(keys(rest)).tolist()) == sorted(
                torch.cat(keys(batches[step:])).tolist()
            )
            continue
        # Without seed=, the epoch keeps its order, and no draw comes again.
        end = len(batches) // 2 if step < len(batches) // 2 else None
        same(keys(rest)[: end and end - step], keys(batches[step:end]))
        assert len(rest) == len(batches) - step
        if isinstance(resumed.dataset, Noisy):
            assert not draws(rest) & draws(batches[:step])


def test_a_state_resumes_on_other_workers_and_restores_the_samplers_epoch():
    def build(workers):
        return DataLoader(
            Noisy(), 4, sampler=data.DistributedSampler(Noisy(), 1, 0), num_workers=workers
        )

    loader, resumed = build(2), build(0)
    loader.set_epoch(3)
    next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    same(keys(resumed), keys(batches))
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
def test_a_killed_worker_changes_no_batch(kind, tmp_path):
    expected = list(DataLoader(kind(), 4, num_workers=2, seed=1))
    same(list(DataLoader(kind(tmp_path / "died"), 4, num_workers=2, seed=1)), expected)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_sample_is_named_and_the_next_batch_can_be_had(workers):
    batches = iter(DataLoader(Faulty(raises={5}), 4, num_workers=workers))
    assert next(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(ar.SampleError, match="sample 5: ValueError: bad 5") as caught:
        next(batches)
    assert caught.value.index == 5 and "__getitem__" in caught.value.traceback
    assert flat(batches) == [8, 9, 10, 11]


@pytest.mark.parametrize("workers", [0, 2])
def test_bad_samples_are_skipped_or_replaced(workers, caplog):
    dataset = Faulty(raises={1, 4, 5, 6, 7})
    loader = DataLoader(dataset, 4, num_workers=workers, on_error="skip")
    with caplog.at_level(logging.WARNING):
        assert [batch.tolist() for batch in loader] == [[0, 2, 3], [8, 9, 10, 11]]
    assert [error.index for error in loader.reader.failures] == [1, 4, 5, 6, 7]
    assert "of 12 samples, 5 failed" in caplog.text and loader.reader.stats().samples == 7

    replaced = flat(DataLoader(dataset, 4, num_workers=workers, on_error="replace", seed=1))
    assert len(replaced) == 12 and set(replaced) == {0, 2, 3, 8, 9, 10, 11}
    assert replaced == flat(DataLoader(dataset, 4, on_error="replace", seed=1))

    whole = DataLoader(Batched({2}), 4, num_workers=workers, collate_fn=dict, on_error="skip")
    assert next(iter(whole))["x"].tolist() == [0, 2, 6] and whole.reader.failures[0].index == 2


def test_the_search_for_a_batchs_bad_sample_does_not_change_the_error():
    class Fickle:
        def __getitems__(self, keys):
            raise KeyError("first") if len(keys) > 1 else ZeroDivisionError("second")

    with pytest.raises(KeyError, match="first"):
        list(DataLoader(Fickle(), 2, sampler=range(2)))


def test_too_many_errors_end_the_pass_for_good():
    batches = iter(DataLoader(Faulty(raises={1, 5}), 4, on_error="skip", max_errors=1))
    next(batches)
    for _ in range(2):
        with pytest.raises(ar.ReaderError, match="more than max_errors=1"):
            next(batches)
    with pytest.raises(ar.ReaderError, match="No sample is left"):
        list(DataLoader(Faulty(2, raises={0, 1}), on_error="skip"))


@pytest.mark.parametrize("workers", [0, 2])
def test_other_errors_come_in_their_turn(workers):
    def sampler():
        yield from (0, 1)
        raise KeyError("the sampler's")

    class Breaks(data.IterableDataset):
        def __iter__(self):
            yield from (0, 1)
            raise OSError("the stream's")

    batches = iter(DataLoader(range(9), sampler=sampler(), num_workers=workers))
    assert next(batches).tolist() == [0]
    for _ in range(2):
        with pytest.raises(KeyError, match="the sampler's"):
            list(batches)
    batches = iter(DataLoader(Breaks(), 2, num_workers=min(workers, 1)))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(OSError, match=r"after 2 samples.*the stream's"):
        next(batches)
    assert list(batches) == []  # As in torch. tests/promises has what `seed=` gives.
    with pytest.raises(ar.SampleError, match=r"batch that begins with sample 0 failed.*equal size"):
        list(DataLoader([torch.ones(1), torch.ones(2)], 2, num_workers=workers))


def test_an_error_in_worker_init_fn_is_reported():
    with pytest.raises(ZeroDivisionError, match="worker_init_fn: ZeroDivisionError") as caught:
        list(DataLoader(range(4), num_workers=2, worker_init_fn=lambda _: 1 / 0))
    assert isinstance(caught.value, ar.ConfigError)


def test_timeout_raises_as_torchs_does():
    batches = iter(loader := DataLoader(Faulty(2, sleeps={1: 600}), num_workers=2, timeout=2))
    wait_for(lambda: loader.reader.stats().stages["batch"].samples)  # Workers may start slowly.
    next(batches)
    with pytest.raises(RuntimeError, match="timed out after 2 seconds"):
        next(batches)


def test_a_sample_that_hangs_or_kills_its_worker_fails_alone():
    class Deadly(Faulty):
        def __getitem__(self, index):
            return os._exit(3) if index == 6 else super().__getitem__(index)

    dataset = Deadly(8, sleeps={1: 600})
    loader = DataLoader(dataset, 4, num_workers=2, on_error="skip", sample_timeout=1)
    assert flat(loader) == [0, 2, 3, 4, 5, 7]
    hung, died = loader.reader.failures
    assert (hung.index, died.index) == (1, 6)
    assert "stuck for over 1 s" in hung.reason and "__getitem__" in hung.traceback
    assert "exited with status 3" in died.reason


def test_an_endless_sampler_is_read_only_a_little_ahead():
    keys = itertools.count()
    batches = iter(DataLoader(range(10**9), sampler=keys, num_workers=2))
    assert [next(batches).item() for _ in range(3)] == [0, 1, 2]
    assert next(keys) <= 3 + 2 * 2


class Refusal(Exception):
    def __init__(self, code, *, why):
        super().__init__(f"{code}: {why}")
        self.code = code


def local_error():
    class Local(LookupError):
        pass

    return Local("made in a function")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("error", "attribute"),
    [
        (FileNotFoundError(2, "no such photo", "a.jpg"), "filename"),
        (KeyError("label"), "args"),
        (MemoryError(), "args"),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"), "object"),
        (urllib.error.HTTPError("url", 404, "gone", {}, None), "code"),
        (ExceptionGroup("several", [ValueError()]), "message"),
        (Refusal(7, why="no"), "code"),
        (local_error(), "args"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_keeps_its_type_and_names_its_sample(workers, error, attribute):
    class Raises:
        def __getitem__(self, index):
            raise error

    with pytest.raises(type(error)) as caught:
        list(DataLoader(Raises(), sampler=[3], num_workers=workers))
    for got in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(got, ar.SampleError) and isinstance(got, type(error)) and got.index == 3
        assert str(got).startswith("sample 3: ")
        assert getattr(got, attribute) == getattr(error, attribute)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("leave", [sys.exit, lambda _: next(iter(()))], ids=["exit", "stop"])
def test_a_sample_cannot_end_the_loop_in_silence(workers, leave):
    class Leaves(Faulty):
        def __getitem__(self, index):
            return leave("cannot parse") if index == 2 else index

    loader = DataLoader(Leaves(4), 2, num_workers=workers, on_error="skip")
    assert flat(loader) == [0, 1, 3] and loader.reader.failures[0].index == 2
    with pytest.raises(ar.SampleError, match="sample 2"):
        list(DataLoader(Leaves(4), 2, num_workers=workers))


def test_an_exit_from_a_signal_handler_is_not_taken_for_a_bad_sample():
    class Signalled(Faulty):
        def __getitem__(self, index):
            signal.raise_signal(signal.SIGUSR2)

    before = signal.signal(signal.SIGUSR2, lambda *_: sys.exit(9))
    try:
        with pytest.raises(SystemExit, match="9"):
            list(DataLoader(Signalled(), on_error="skip"))
    finally:
        signal.signal(signal.SIGUSR2, before)


@pytest.mark.parametrize("persistent", [False, True])
def test_without_a_seed_a_killed_worker_keeps_the_order_and_repeats_no_draw(persistent, tmp_path):
    def two_epochs(kind, dies):
        torch.manual_seed(1)
        (marker := tmp_path / kind.__name__).touch()
        loader = DataLoader(kind(marker), 2, num_workers=2, persistent_workers=persistent)
        first = list(loader)
        if dies:
            marker.unlink()
        batches = [*first, *loader]
        assert loader.reader.stats().workers_lost == dies
        return batches

    batches = two_epochs(Noisy, True)
    same(keys(batches), keys(two_epochs(Noisy, False)))
    assert len(draws(batches)) == 2 * 26 * 3
    batches = two_epochs(ShuffledStream, True)
    assert sorted(torch.cat(keys(batches)).tolist()) == sorted([*range(40)] * 2)
    assert len(torch.cat([drawn for _, drawn in batches]).unique()) == 80


@pytest.mark.parametrize("kind", [Noisy, ShuffledStream])
def test_killing_the_process_that_forks_the_workers_changes_no_batch(kind):
    expected, before = (
        list(DataLoader(kind(), 2, num_workers=2, seed=1)),
        psutil.Process().children(),
    )
    batches = iter(DataLoader(kind(), 2, num_workers=2, seed=1))
    first = [next(batches) for _ in range(3)]
    [template] = set(psutil.Process().children()) - set(before)
    template.kill()
    same([*first, *batches], expected)


class Unrepeatable(data.IterableDataset):
    def __init__(self, dies_once=None):
        self.dies_once = dies_once

    def __iter__(self):
        for place, value in enumerate(np.random.default_rng().permutation(100).tolist()):
            if place == 50:
                die_once(self.dies_once)
            yield value


def test_an_iterable_that_gives_other_samples_the_second_time_is_an_error(tmp_path):
    loader, resumed = (DataLoader(Unrepeatable(), 10) for _ in range(2))
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    for broken in (resumed, DataLoader(Unrepeatable(tmp_path / "died"), 10, num_workers=1)):
        with pytest.raises(ar.ConfigError, match=r"Unrepeatable was read again.*state_dict"):
            list(broken)


class WithState(data.IterableDataset):
    """It cannot be read again, and starts afresh once it has ended."""

    def __init__(self, dies_once=None):
        self.left, self.dies_once = None, dies_once

    def __iter__(self):
        info = data.get_worker_info()
        share = range(info.id, 23, info.num_workers) if info else range(23)
        if self.left is None:
            self.left = np.random.default_rng().permutation(share).tolist()
        while self.left:
            if len(self.left) == 5:
                die_once(self.dies_once)
            yield self.left.pop()
        self.left = None

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_sets_own_state_is_used(workers, tmp_path):
    loader, seen = DataLoader(WithState(), 5, num_workers=workers), []
    for batch in loader:
        seen += batch.tolist()
        resumed = DataLoader(WithState(), 5, num_workers=workers)
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert sorted(seen + flat(resumed)) == list(range(23))
    if workers:
        dying = DataLoader(WithState(tmp_path / "died"), 3, num_workers=workers)
        assert sorted(flat(dying)) == list(range(23)) and dying.reader.stats().workers_lost


def test_a_script_that_restores_its_own_generators_resumes_exactly_between_epochs():
    loader, resumed = (DataLoader(ShuffledStream(), 4) for _ in range(2))
    list(loader)
    saved = loader.state_dict(), random.getstate(), torch.get_rng_state()
    expected = list(loader)
    resumed.load_state_dict(saved[0]), random.setstate(saved[1]), torch.set_rng_state(saved[2])
    same(list(resumed), expected)
