import asyncio
import itertools
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncreader import ConfigError, ReaderError
from asyncreader.sources import Dataset, Mixture, ShuffleBuffer

pytestmark = pytest.mark.anyio


def records(count, start=0):
    return [{"n": number} for number in range(start, start + count)]


def numbers(stream, limit=None):
    return [record["n"] for record in itertools.islice(stream, limit)]


class Watched:
    """Counts what is asked of it. `count` may be None, for no end."""

    def __init__(self, count, start=0, error=None):
        self.count, self.start, self.error = count, start, error
        self.pulled = self.closed = 0
        self.threads = set()

    def run(self):
        try:
            for number in itertools.islice(itertools.count(self.start), self.count):
                self.pulled += 1
                self.threads.add(threading.current_thread())
                yield {"n": number}
            if self.error:
                raise self.error
        finally:
            self.threads.add(threading.current_thread())
            self.closed += 1


class Blocking(Watched):
    def __iter__(self):
        return self.run()


class Async(Watched):
    async def __aiter__(self):
        inner = self.run()
        try:
            for record in inner:
                await asyncio.sleep(0)
                yield record
        finally:
            inner.close()


class Epochs:
    def __init__(self):
        self.calls = []

    def at_epoch(self, epoch, seed):
        self.calls.append((epoch, seed))
        return records(2)


@pytest.fixture(params=[Blocking, Async])
def kind(request):
    return request.param


async def take(stream, limit=None, into=None):
    """Runs a pass as a reader does, and closes it."""
    taken = [] if into is None else into
    if hasattr(stream, "__aiter__"):
        async for record in stream:
            taken.append(record["n"])
            if len(taken) == limit:
                break
        await stream.aclose()
    else:
        taken.extend(record["n"] for record in itertools.islice(stream, limit))
        stream.close()
    return taken


@given(count=st.integers(0, 60), size=st.integers(1, 70), seed=st.integers())
def test_a_buffer_gives_each_record_once_and_not_too_early(count, size, seed):
    order = numbers(ShuffleBuffer(records(count), size, seed=seed))
    assert sorted(order) == list(range(count))
    assert all(number - place < size for place, number in enumerate(order))


def test_a_buffer_that_holds_everything_shuffles_evenly():
    buffer = ShuffleBuffer(records(3), 3)
    counts = Counter(tuple(numbers(buffer.at_epoch(epoch, 0))) for epoch in range(1200))
    assert len(counts) == 6
    assert all(150 < count < 250 for count in counts.values())


BUILDERS = {
    "buffer": lambda make, seed=0: ShuffleBuffer(make(60), 20, seed=seed),
    "mixture": lambda make, seed=0: Mixture([make(30), Blocking(30, 30)], [1, 2], seed=seed),
    "nested": lambda make, seed=0: ShuffleBuffer(
        Mixture([ShuffleBuffer(make(30), 5), records(30, 30)], [1, 1]), 5, seed=seed
    ),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
async def test_the_order_follows_from_the_seeds_and_the_epoch_alone(build, kind):
    stream = build(kind)
    assert hasattr(stream.at_epoch(0, 0), "__aiter__") == (kind is Async)
    orders = [await take(stream.at_epoch(*key)) for key in [(0, 0), (1, 0), (0, 1)]]
    orders.append(await take(build(kind, seed=1).at_epoch(0, 0)))
    assert len(set(map(tuple, orders))) == 4
    assert all(sorted(order) == list(range(60)) for order in orders)
    assert orders[0] == numbers(build(records)) == [record["n"] async for record in stream]


async def test_a_buffer_pulls_no_more_than_it_needs_and_closes_its_source(kind):
    source = kind(None)
    await take(ShuffleBuffer(source, 10).at_epoch(0, 0), 5)
    assert (source.pulled, source.closed) == (14, 1)


async def test_a_mixture_pulls_no_more_than_it_gives_and_closes_its_sources(kind):
    sources = [kind(None), Blocking(None), kind(None)]
    await take(Mixture(sources, [1, 1, 0]).at_epoch(0, 0), 50)
    assert sum(source.pulled for source in sources) == 50
    assert [source.closed for source in sources] == [1, 1, 0]


def test_an_iterator_is_closed_even_if_it_was_never_pulled():
    source = iter(Blocking(5))
    next(source)
    ShuffleBuffer(source, 2).at_epoch(0, 0).close()
    assert list(source) == []


async def test_a_buffer_is_emptied_before_an_error_is_raised(kind):
    taken = []
    with pytest.raises(OSError, match="gone"):
        await take(ShuffleBuffer(kind(7, error=OSError("gone")), 5).at_epoch(0, 0), into=taken)
    assert sorted(taken) == list(range(7))


@pytest.mark.parametrize("other", [Blocking, Async])
async def test_an_error_ends_a_mixture_and_closes_the_other_sources(kind, other):
    endless = other(None)
    with pytest.raises(OSError, match="gone"):
        await take(Mixture([kind(9, error=OSError("gone")), endless], [1, 1]).at_epoch(0, 0))
    assert endless.closed == 1


def test_weights_hold_at_every_level():
    a, b, c = (itertools.repeat({"n": name}) for name in "abc")
    counts = Counter(numbers(Mixture([Mixture([a, b], [1, 1]), c], [0.6, 1.4]), 10_000))
    assert counts == pytest.approx({"a": 1500, "b": 1500, "c": 7000}, abs=150)


def test_nested_mixtures_do_not_make_the_same_draws():
    mixture = Mixture([Mixture([records(1), records(1, 1)], [1, 1]), records(1, 2)], [1, 1])
    assert {numbers(mixture.at_epoch(epoch, 0))[0] for epoch in range(50)} == {0, 1, 2}


async def test_stop_ends_with_the_first_source(kind):
    taken = await take(Mixture([kind(9), kind(None, 100)], [1, 1], on_end="stop").at_epoch(0, 0))
    assert [number for number in taken if number < 100] == list(range(9))


async def test_restart_goes_round_and_keeps_the_weights(kind):
    short = kind(3)
    mixture = Mixture([short, kind(None, 100)], [1, 1], on_end="restart")
    taken = [number for number in await take(mixture.at_epoch(0, 0), 400) if number < 100]
    assert 170 < len(taken) < 230
    assert taken == [place % 3 for place in range(len(taken))]
    assert short.closed == -(-len(taken) // 3)


def test_sequences_are_shuffled_afresh_each_time_through():
    taken = numbers(Mixture([records(20)], [1], on_end="restart", shuffle=True), 40)
    assert sorted(taken[:20]) == sorted(taken[20:]) == list(range(20))
    assert list(range(20)) != taken[:20] != taken[20:]


def test_the_round_and_the_seed_are_passed_on():
    source = Epochs()
    numbers(ShuffleBuffer(Mixture([source], [1], on_end="restart"), 1).at_epoch(3, 7), 6)
    assert source.calls == [(3, 7), (4, 7), (5, 7)]


@pytest.mark.parametrize(("source", "message"), [([], "empty"), (iter(records(2)), "used up")])
def test_what_cannot_restart_is_an_error(source, message):
    with pytest.raises(ReaderError, match=message):
        numbers(Mixture([source], [1], on_end="restart"))


def test_a_used_generator_does_not_drop_out_in_silence():
    mixture = Mixture([iter(Blocking(5)), records(5)], [1, 1])
    assert len(numbers(mixture.at_epoch(0, 0))) == 10
    with pytest.raises(ReaderError, match="generator is used up"):
        numbers(mixture.at_epoch(1, 0))


async def test_a_blocking_source_keeps_to_one_thread_off_the_loop():
    blocking, asynchronous = Blocking(None), Async(None)
    await take(Mixture([blocking, asynchronous], [1, 1]).at_epoch(0, 0), 30)
    assert asynchronous.threads == {threading.current_thread()}
    (thread,) = blocking.threads
    assert thread is not threading.current_thread()
    thread.join(10)
    assert not thread.is_alive()


@pytest.mark.parametrize("then", ["go on", "close"])
async def test_a_stuck_source_can_be_waited_for_again_or_left(then):
    entered, release, closed = (threading.Event() for _ in range(3))

    def stuck():
        try:
            entered.set()
            release.wait()
            yield from records(3)
        finally:
            closed.set()

    stream = aiter(ShuffleBuffer(stuck(), 1))
    waiting = asyncio.ensure_future(anext(stream))
    assert await asyncio.to_thread(entered.wait, 10)
    waiting.cancel()
    await asyncio.wait([waiting])
    if then == "close":
        await stream.aclose()
    release.set()
    assert await take(stream) == ([] if then == "close" else [0, 1, 2])
    assert await asyncio.to_thread(closed.wait, 10)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ShuffleBuffer([], 0), "size"),
        (lambda: ShuffleBuffer("list.txt", 1), "not str"),
        (lambda: ShuffleBuffer(Dataset([]), 1), "not Dataset"),
        (lambda: Mixture([[], []], [1]), "1 for 2"),
        (lambda: Mixture([], []), "not all 0"),
        (lambda: Mixture([[], []], [2, -1]), "not negative"),
        (lambda: Mixture([[]], [float("nan")]), "finite"),
        (lambda: Mixture([[]], [1], on_end="cycle"), "on_end"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


def test_a_plain_loop_over_an_async_source_says_what_to_do():
    with pytest.raises(TypeError, match="async for"):
        iter(ShuffleBuffer(Async(1), 1))


def test_a_source_may_fill_one_dict_again_and_again():
    def reusing():
        record = {}
        for record["n"] in range(9):
            yield record

    assert sorted(numbers(ShuffleBuffer(reusing(), 4))) == list(range(9))


def test_an_iterable_data_set_is_never_indexed():
    class IterableDataset(Blocking):
        def __len__(self):
            return self.count

        def __getitem__(self, index):
            raise NotImplementedError

    assert numbers(Mixture([IterableDataset(3)], [1], shuffle=True)) == [0, 1, 2]
