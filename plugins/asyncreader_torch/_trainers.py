"""For Accelerate and Hugging Face's Trainer, which replace any loader with one of torch's."""

from __future__ import annotations

import contextlib
import inspect
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree

from asyncreader import ConfigError

from ._from_reader import ReaderBatches
from ._loader import DataLoader

_OF_THE_BATCH_SAMPLER = ("batch_size", "sampler", "drop_last")


class _SwappedLoader(DataLoader[Any]):
    """Accelerate keeps the epoch in its wrapper, and passes it on to samplers only."""

    _wrapper: Any = staticmethod(lambda: None)

    def __iter__(self) -> Any:
        if (wrapper := self._wrapper()) is not None:
            self._batches.set_epoch(wrapper.iteration)
        return super().__iter__()


def swap_loader(prepared: Any, **options: Any) -> Any:
    """Puts our DataLoader inside what `accelerator.prepare(loader)` returned, and returns that.

    Accelerate still shards, moves and gathers. `options` are our DataLoader's.
    """
    inner = vars(prepared).get("base_dataloader", prepared)
    if isinstance(inner, DataLoader):
        return prepared
    if inner is prepared or type(inner) is not torch.utils.data.DataLoader:
        raise ConfigError(
            "swap_loader takes what accelerator.prepare(loader) returned, without "
            f"use_stateful_dataloader, not a {type(inner).__name__}."
        )
    names = inspect.signature(torch.utils.data.DataLoader).parameters.keys() - {"shuffle"}
    # A loader that was given no batch sampler has made one, and takes only one of the two.
    made_its_own = inner.batch_size is not None or inner.batch_sampler is None
    names -= {"batch_sampler"} if made_its_own else set(_OF_THE_BATCH_SAMPLER)
    if isinstance(inner.dataset, torch.utils.data.IterableDataset):
        names -= {"sampler"}
    loader = _SwappedLoader(**({name: getattr(inner, name) for name in names} | options))
    loader._wrapper = weakref.ref(prepared)
    prepared.base_dataloader = loader
    return prepared


class TrainerMixin:
    """Comes before a Hugging Face trainer: `class MyTrainer(TrainerMixin, Trainer): ...`"""

    args: Any
    callback_handler: Any
    gather_function: Any
    _evaluated: Any = None
    _valid_rows: Any = None
    loader_options: Mapping[str, Any] = {}
    """For our DataLoader, such as `on_error`. The seed defaults to the trainer's."""

    def get_train_dataloader(self) -> Any:
        return self._swap(super().get_train_dataloader())  # type: ignore[misc]

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        return self._swap(super().get_eval_dataloader(*args, **kwargs))  # type: ignore[misc]

    def get_test_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        return self._swap(super().get_test_dataloader(*args, **kwargs))  # type: ignore[misc]

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        inner = vars(dataloader).get("base_dataloader", dataloader)
        is_wrapped_iterable = inner is not dataloader and isinstance(
            inner.dataset, torch.utils.data.IterableDataset
        )
        if isinstance(inner, DataLoader) and not is_wrapped_iterable:
            inner._batches.skip(num_batches)
            return dataloader
        # Accelerate knows how many batches of an iterable it has dealt out.
        skip = getattr(super(), "get_resumed_dataloader", None)
        resumed = (skip or sys.modules["accelerate"].skip_first_batches)(dataloader, num_batches)
        return self._swap(resumed) if isinstance(inner, DataLoader) else resumed

    def train(self, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as changed:
            if not hasattr(super(), "get_resumed_dataloader"):
                # Older versions have no such method, and call Accelerate's function themselves.
                module = sys.modules["transformers.trainer"]
                changed.callback(setattr, module, "skip_first_batches", module.skip_first_batches)
                vars(module)["skip_first_batches"] = self.get_resumed_dataloader
            return super().train(*args, **kwargs)  # type: ignore[misc]

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Leaves a reader's padding out of the predictions and the labels."""
        gather = self.gather_function

        def gather_valid(values: Any) -> Any:
            gathered = gather(values)
            if self._valid_rows is None:
                return gathered
            valid = gather(self._valid_rows)
            return _pytree.tree_map_only(
                torch.Tensor, lambda x: x[valid] if x.shape[:1] == valid.shape else x, gathered
            )

        self._evaluated, self.gather_function = dataloader, gather_valid
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)  # type: ignore[misc]
        finally:
            self._evaluated, self.gather_function = None, gather

    def _prepare_inputs(self, inputs: Any) -> Any:
        """`from_reader`'s "valid" is no argument of the model."""
        inputs = super()._prepare_inputs(inputs)  # type: ignore[misc]
        loader = self._evaluated
        loader = self.callback_handler.train_dataloader if loader is None else loader
        is_reader = isinstance(getattr(loader, "dataset", None), ReaderBatches)
        self._valid_rows = inputs.pop("valid", None) if is_reader else None
        return inputs

    def _swap(self, prepared: Any) -> Any:
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return swap_loader(prepared, **{"seed": seed, **self.loader_options})
