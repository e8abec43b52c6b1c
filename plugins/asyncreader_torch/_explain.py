"""Says where the time of a data set's samples goes."""

from __future__ import annotations

import contextlib
import cProfile
import functools
import itertools
import multiprocessing
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch

import asyncreader.native
from asyncreader.internal import explain as explain_error
from asyncreader.native import kernel, why_absent

from . import _speed
from ._arguments import LoaderArguments
from ._from_reader import ReaderBatches
from ._making.generators import SeparateDraws, own_generators
from ._making.work import has_getitems

_SAMPLES, _LINES, _LEAST_SHARE = 16, 6, 0.03
_KERNEL = "the native kernel"
_OURS = os.path.dirname(asyncreader.native.__file__), os.path.dirname(_speed.__file__)
_PILLOWS = re.compile(
    r"<(?:method '(\w+)' of 'Imaging\w*' objects|built-in method PIL\._imaging\.(\w+))>"
)
_TORCHS = re.compile(
    r"<(?:method '(\w+)' of 'torch\.[\w.]*' objects|built-in method torch\.(?:\w+\.)*(\w+))>"
)
_ADVICE = {
    "Pillow's decode": "The kernel decodes JPEG, PNG and WebP files. Call convert('RGB') first.",
    "Pillow's resize": "The kernel resizes RGB images, with no `box` or `reducing_gap`.",
    "Pillow's transform": "The kernel warps RGB images to the same size, bilinear or bicubic.",
    "torch's _upsample": "Crop and resize before ToImage or ToTensor, where the kernel does it.",
    "torch's upsample": "Crop and resize before ToImage or ToTensor, where the kernel does it.",
    "torch's div": "ToTensor and Normalize are one step if they are neighbours in a Compose.",
    "torch's sub": "ToTensor and Normalize are one step if they are neighbours in a Compose.",
    "reading files": "More workers than cores hide the wait for slow storage.",
}


def explain(arguments: LoaderArguments) -> str:
    if isinstance(arguments.dataset, ReaderBatches):
        return "The batches come from a Reader: see loader.reader.stats()."
    context = arguments.context or multiprocessing.get_context()
    if not arguments.workers or context.get_start_method() != "fork":
        with SeparateDraws(own_generators({"dataset": arguments.dataset})):
            return _account(arguments)
    # What the data set opens on first use must not be left here, for all workers to inherit.
    ours, theirs = context.Pipe()
    process = context.Process(target=_send_account, args=(arguments, theirs), daemon=True)
    with ours:
        with theirs:
            process.start()
        try:
            return str(ours.recv())
        except EOFError:
            return "The process that loaded some samples has died."
        finally:
            process.kill()
            process.join()


def _send_account(arguments: LoaderArguments, connection: Any) -> None:
    torch.set_num_threads(1)
    module = torch.utils.data._utils.worker
    seed, dataset = torch.initial_seed(), arguments.dataset
    module._worker_info = module.WorkerInfo(id=0, num_workers=1, seed=seed, dataset=dataset)
    with contextlib.suppress(Exception):  # The samples then say what is missing.
        if arguments.worker_init_fn is not None:
            arguments.worker_init_fn(0)
    connection.send(_account(arguments))


def _account(arguments: LoaderArguments) -> str:
    profile = cProfile.Profile()
    try:
        with _speed.WhileLoading(arguments.added.speed_up):
            load = _loading(arguments)
            load(2)  # What happens only once does not count.
            _speed.take_counts()
            samples = profile.runcall(load, _SAMPLES)
    except Exception as error:
        return f"Samples could not be loaded: {explain_error(error)}"
    files, seconds = _speed.take_counts() or Counter[str](), defaultdict[str, float](float)
    for entry in profile.getstats():
        if getattr(entry.code, "co_filename", None) != __file__:
            seconds[_part(entry.code)] += entry.inlinetime
    if not samples:
        return "There are no samples."
    total = sum(seconds.values())
    lines = [f"A sample takes {1000 * total / samples:.3g} ms, over {samples} samples:"]
    longest = sorted(seconds.items(), key=lambda one: -one[1])[:_LINES]
    parts = [one for one in longest if one[1] >= _LEAST_SHARE * total]
    lines += [f"{100 * spent / total:5.0f} %  {part}" for part, spent in parts]
    if not arguments.added.speed_up:
        lines.append("Nothing is sped up: speed_up is False.")
    elif kernel() is None:
        lines.append(f"Nothing is sped up: {why_absent()}.")
    else:
        lines += [f"Files left to the library: {n} × {why}." for why, n in files.items() if why]
        found = (text for part, _ in parts for key, text in _ADVICE.items() if part.startswith(key))
        lines += dict.fromkeys(found)
    return "\n".join(lines)


def _loading(arguments: LoaderArguments) -> Callable[[int], int]:
    """What loads up to so many samples, and says how many. It leaves the sampler alone."""
    dataset = arguments.dataset
    if arguments.is_iterable:
        samples = iter(dataset)
        return lambda count: sum(1 for _ in itertools.islice(samples, count))

    at_once = arguments.batched and has_getitems(dataset)

    def load(count: int) -> int:
        keys = range(len(dataset))[:: max(1, len(dataset) // count)][:count]
        if at_once:
            dataset.__getitems__([*keys])
        else:
            for key in keys:
                dataset[key]
        return len(keys)

    return load


@functools.cache
def _part(code: Any) -> str:
    """Of a function that the profiler saw. It describes those in C with text."""
    if isinstance(code, str):
        for library, pattern in ("Pillow", _PILLOWS), ("torch", _TORCHS):
            if found := pattern.fullmatch(code):
                return f"{library}'s {found[1] or found[2]}"
        if "_io." in code or "io.open" in code:
            return "reading files"
        found = re.fullmatch(r"<(?:built-in method )?(?:cv2\.)?(\w+)>", code)
        return f"OpenCV's {found[1]}" if found else "other built-in functions"
    if code.co_filename.startswith(_OURS):
        return _KERNEL
    if found := re.search(r"-packages[/\\](\w+)", code.co_filename):
        return f"Python code of {found[1]}"
    return f"{code.co_qualname} in {os.path.basename(code.co_filename)}"
