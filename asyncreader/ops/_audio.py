"""Sound."""

from __future__ import annotations

import importlib.util

from ..base.checks import whole
from ..base.errors import ConfigError, SampleError
from ..codecs.audio import decode_audio
from ..data.context import Context, Sample
from .base.builtin import BuiltIn


class DecodeAudio(BuiltIn):
    """Turns the file in "data" into float32 "audio", at `rate` samples a second.

    With `mono` it is the mean of the channels, (samples,), and otherwise (samples, channels).
    With `rate=None` it keeps the file's rate, which it puts into "rate".
    """

    deterministic = True
    decodes_to = "audio"

    def __init__(self, rate: int | None = 16_000, mono: bool = True) -> None:
        if importlib.util.find_spec("av") is None:
            raise ConfigError(
                "ops.DecodeAudio needs PyAV. Install asyncreader with its `audio` extra: "
                'pip install ".[audio]"'
            )
        self.rate = None if rate is None else whole("rate", rate, 1)
        self.mono = bool(mono)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if not isinstance(data := sample.pop("data", None), bytes | bytearray | memoryview):
            raise SampleError(
                f'{self!r} needs a file\'s bytes in "data", and the sample has {list(sample)}. '
                "For shards, name the sound's member or column with data=."
            )
        sample["audio"], rate = decode_audio(bytes(data), self.rate, self.mono)
        if self.rate is None:
            sample["rate"] = rate
        return sample
