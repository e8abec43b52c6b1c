"""Stand-ins for PaddleClas's own entry points, with their signatures and batch layouts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import asyncreader as ar
from asyncreader.config import Section, load

from .._shared.loader import PaddleLoader
from .._shared.operators import run_operators
from .._shared.read import with_literals
from .._shared.trainer import trainer_variables
from .._shared.upstream import Upstream, UpstreamDataset
from ._current import current_reader
from ._legacy import legacy_reader
from ._mixes import MixBuilder
from ._transforms import TransformBuilder
from ._upstream import PADDLECLAS

_DIALECTS = ("paddleclas", "paddleclas-2020")


def _rows(batch: Any) -> list[tuple[Any, ...]]:
    labels = (batch[name] for name in ("label", "label_b", "lam") if name in batch)
    columns = (
        column.tolist() if column.ndim == 1 else column for column in map(np.asarray, labels)
    )
    return list(zip(batch["image"], *columns, strict=True))


class Reader(PaddleLoader):
    """The 2020 reader. A batch is a list of (image, label), or (image, label_a, label_b, lam).

    `seed` takes the place of `shuffle_seed`. `options` go to `asyncreader.Reader`.
    """

    def __init__(
        self, config: Any, mode: str = "train", seed: int | None = None, **options: Any
    ) -> None:
        reader = legacy_reader(with_literals(load(config)), mode, {**options, "seed": seed})
        super().__init__(reader, _rows, tensors=False)

    def __call__(self) -> Callable[[], Iterator[list[Any]]]:  # type: ignore[override]
        """The generator function. Each call of it is the next epoch."""

        def batches() -> Iterator[list[Any]]:
            yield from self

        return batches


class DataLoader(PaddleLoader):
    keeps_errors = True  # The training loop takes any error for the end of a pass, and restarts.

    def __init__(
        self, reader: ar.Reader, mix: Any, upstream: Upstream, place: Any, *, trains: bool
    ) -> None:
        theirs = isinstance(reader.source, UpstreamDataset)
        layout = upstream.layout if theirs else operator.itemgetter("image", "label")
        super().__init__(reader, layout, place=place, log="ppcls")
        self.dataset = reader.source.dataset if theirs else reader.source
        # Training leaves out the top-k metric if this is set, since labels are then soft.
        self.collate_fn = _Entry([mix] if callable(mix) else list(mix)) if mix else None
        self._trains, self._has_begun = trains, False

    def _epoch_to_start(self) -> int | None:
        """Not every release tells a loader the epoch that it resumes at, or is rebuilt in."""
        epoch, first, self._has_begun = super()._epoch_to_start(), not self._has_begun, True
        if epoch is None and first and (found := trainer_variables("epoch_id", "print_batch_step")):
            return max(0, found[0] - 1) if self._trains else None
        return epoch


def build_dataloader(
    config: Any,
    mode: str,
    device: Any = None,
    use_dali: bool = False,
    seed: int | None = None,
    **options: Any,
) -> DataLoader:
    """A loader of [images, labels] for a mode such as "Train" or "Eval".

    `config` is a whole config or its `DataLoader` map. `device` is the Paddle place for the
    tensors, `use_dali` is ignored, and `options` go to `asyncreader.Reader`. Without `seed` or
    `Global.seed`, augmentation follows from the state of `np.random`.
    """
    if seed is not None:
        options["seed"] = seed
    reader, mix, upstream = current_reader(with_literals(load(config)), mode, options, drop_in=True)
    return DataLoader(reader, mix, upstream, device, trains=mode.endswith("Train"))


class _Entry:
    """One entry of an operator list, as a function of a file's bytes, an image or a batch."""

    def __init__(self, operators: list[Any]) -> None:
        self._operators = operators

    def __repr__(self) -> str:
        return " + ".join(map(repr, self._operators))

    def __call__(self, data: Any) -> Any:
        if isinstance(data, list | tuple):
            images, labels = zip(*(row[:2] for row in data), strict=True)
            batch = {"image": np.stack(images), "label": np.array(labels)}
            return _rows(run_operators(batch, self._operators))
        field = "data" if isinstance(data, bytes | bytearray | memoryview) else "image"
        sample = run_operators({field: data}, self._operators)
        return None if sample is None else sample.get("image", sample.get("data"))


def create_operators(
    params: Sequence[Any], class_num: int | None = None, *, dialect: str = "paddleclas"
) -> list[Callable[[Any], Any]]:
    """A function for each entry of a list of sample or batch operators.

    `dialect` is "paddleclas" or "paddleclas-2020".
    """
    given = Section({"params": params, "dialect": dialect})
    legacy = given.choice("dialect", _DIALECTS) == "paddleclas-2020"
    upstream = Upstream(PADDLECLAS)
    transforms = TransformBuilder(legacy=legacy, layout=None, upstream=None if legacy else upstream)
    transforms.table |= MixBuilder(legacy=legacy, classes=class_num).table
    shared = {} if class_num is None else {"class_num": class_num}
    built = [_Entry(transforms.build([entry], shared)) for entry in given.sections("params")]
    upstream.announce()
    return [*built]


def transform(data: Any, ops: Iterable[Callable[[Any], Any]] | None = ()) -> Any:
    """Runs operators on a file's bytes, an image, or a batch as a list of (image, label)."""
    for op in ops or ():
        if (data := op(data)) is None:
            break
    return data
