"""The `device=` option. Importing this loads nothing of CUDA."""

from __future__ import annotations

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..base.checks import whole
from ..base.errors import ConfigError
from ..base.launcher import local_device

_OWN: Any = None
_DTYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Cuda:
    """Delivers batches on CUDA device `index`. This path has never been run on a GPU.

    By default it is this rank's own device.
    `dtype` is that of "image": "float32", "float16" or "bfloat16". By default it is what the
    transforms give. `decode=True` decodes, crops and resizes JPEG files on the device too.
    """

    index: int = _OWN
    _: KW_ONLY
    dtype: str | None = None
    decode: bool = False

    def __post_init__(self) -> None:
        index = local_device() if self.index is _OWN else whole("The device's index", self.index)
        object.__setattr__(self, "index", index)
        if self.dtype is not None and not (isinstance(self.dtype, str) and self.dtype in _DTYPES):
            names = ", ".join(map(repr, _DTYPES))
            raise ConfigError(f"dtype must be one of {names}, not {self.dtype!r}.")
        if not isinstance(self.decode, bool):
            raise ConfigError(f"decode must be True or False, not {self.decode!r}.")


def as_cuda(device: object) -> Cuda:
    if isinstance(device, Cuda):
        return device
    match = re.fullmatch(r"cuda(?::([0-9]+))?", str(device))  # A torch.device prints like this.
    if match is None:
        raise ConfigError(
            f'device must be "cpu", "cuda", "cuda:N" or feed.Cuda(...), not {device!r}.'
        )
    return Cuda() if match[1] is None else Cuda(int(match[1]))
