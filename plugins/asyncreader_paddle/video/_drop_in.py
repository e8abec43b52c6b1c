"""Stand-ins for the builders in `paddlevideo.loader`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import asyncreader as ar
from asyncreader.config import Section, load

from .._shared.job import TrainerSeededReader, reader_options
from .._shared.loader import PaddleLoader
from .._shared.operators import run_operators
from .._shared.proposals.annotations import segment_shares
from .._shared.read import count, series, with_literals
from .._shared.trainer import trainer_variables, with_equal_rows
from .._shared.upstream import Upstream
from ._clip import STEP
from ._dataset import ClipDataset, in_order
from ._multigrid import MultigridSampler, MultigridShape
from ._pipeline import Pipeline, build_mix, upstream_pipeline
from ._upstream import PADDLEVIDEO

_INPUTS = {"filename": "path", "frame_dir": "path", "imgs": "image"}
_OUTPUTS = {
    "image": "imgs",
    "feat": "video_feat",
    "iou_map": "gt_iou_map",
    "start": "gt_start",
    "end": "gt_end",
}


_LATER_PASS = 1 << 20  # Added to an epoch, it gives one that training never reaches.


class _VideoLoader(PaddleLoader):
    """Follows the epoch of PaddleVideo's training loop, which skips those before a resume."""

    _last_epoch: int | None = None

    def _epoch_to_start(self) -> int | None:
        epoch = super()._epoch_to_start()
        if epoch is None and (found := trainer_variables("epoch", "resume_epoch")):
            again, self._last_epoch = found[0] == self._last_epoch, found[0]
            return found[0] + _LATER_PASS * again  # Precise BN makes a second pass.
        return epoch


def _section(cfg: Mapping[str, Any] | None) -> Section:
    return with_literals(load(cfg or {}))


def build_pipeline(cfg: Mapping[str, Any] | None) -> Callable[[Mapping[str, Any]], Any]:
    """A function from one of PaddleVideo's `results` dicts to the next, with fresh draws."""
    pipeline = Pipeline(_section(cfg), upstream := Upstream(PADDLEVIDEO))
    whole = None if pipeline.mixes_well else upstream_pipeline(_section(cfg), upstream)
    upstream.announce()
    if whole is not None:
        return whole

    def run(results: Mapping[str, Any]) -> dict[str, Any] | None:
        sample = {_INPUTS.get(key, key): value for key, value in results.items()}
        if "video_info" in sample:
            sample["segments"] = segment_shares(sample["video_info"])
        step = results.get("short_cycle_idx")
        settings = {STEP: step} if step in (0, 1, 2) else {}
        done = run_operators(sample, [pipeline], settings=settings)
        if done is None:
            return None
        if "fast" in done:
            done["image"] = [done.pop("slow"), done.pop("fast")]
        done.pop("path", None)
        return {**results, **{_OUTPUTS.get(key, key): value for key, value in done.items()}}

    return run


def build_dataset(cfg: Sequence[Mapping[str, Any]]) -> ClipDataset:
    """`cfg` is a pair, such as `(cfg.DATASET.train, cfg.PIPELINE.train)`."""
    if not isinstance(cfg, list | tuple) or len(cfg) != 2:
        raise ar.ConfigError("build_dataset takes a pair: a DATASET entry and its PIPELINE entry.")
    return ClipDataset(_section(cfg[0]), _section(cfg[1]))


def build_batch_pipeline(cfg: Mapping[str, Any]) -> Callable[[Sequence[Any]], list[Any]]:
    """A function from a list of (clip, label) to one of (clip, label, partner's label, lam)."""
    mix = build_mix(_section(cfg), upstream := Upstream(PADDLEVIDEO))
    upstream.announce()

    def run(samples: Sequence[Any]) -> list[Any]:
        clips, labels = map(np.array, zip(*samples, strict=True))
        mixed = run_operators({"image": clips, "label": labels}, mix)
        return list(zip(*in_order(mixed or {}), strict=True))

    return run


def build_dataloader(
    dataset: ClipDataset,
    batch_size: int | Sequence[int],
    num_workers: int,
    places: Any,
    shuffle: bool = True,
    drop_last: bool = True,
    multigrid: bool = False,
    collate_fn_cfg: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> PaddleLoader:
    """With `multigrid`, `batch_size` lists the three sizes of the short cycle.

    `kwargs` that are `Reader` options are passed on. As in PaddleVideo, others are ignored.
    Without `seed`, augmentation follows from the state of `np.random`.
    """
    if not isinstance(dataset, ClipDataset):
        raise ar.ConfigError(
            f"build_dataloader needs the result of build_dataset, not {type(dataset).__name__}. "
            "For a data set of your own, use asyncreader.sources.Dataset."
        )
    mix = dataset.mix(_section(collate_fn_cfg))
    implied: dict[str, Any] = {"batch_size": batch_size, "shuffle": shuffle, "drop_last": drop_last}
    if multigrid:
        dataset.check_multigrid()
        sizes = series(count, 3)(Section(implied), "batch_size")
        sampler = MultigridSampler([MultigridShape(sizes, {})], drop_last=drop_last)
        implied = {"batch_size": sizes[-1], "sampler": sampler}
    known = inspect.signature(ar.Reader).parameters
    options = reader_options(
        {name: value for name, value in kwargs.items() if name in known},
        train=(shuffle or multigrid) and drop_last and not dataset.test_mode,
        workers=num_workers,
        mix=mix,
        **implied,
    )
    options = with_equal_rows(options, kwargs)
    dataset.upstream.announce(options, kwargs)
    place = next(iter(places), None) if isinstance(places, list | tuple) else places
    kind = ar.Reader if "seed" in kwargs or kwargs.get("sampler") else TrainerSeededReader
    reader = kind(dataset.source, dataset.transforms, **options)
    return _VideoLoader(reader, dataset.layout, place=place, log="paddlevideo")
