"""What a transform or a mix operator is told about its sample or batch."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import DTypeLike, NDArray

from ..base.errors import ReaderError, SampleError

Sample: TypeAlias = dict[str, Any]
Transform: TypeAlias = Callable[[Sample, "Context"], Sample | None]
Mix: TypeAlias = Callable[[dict[str, Any], "Context"], Mapping[str, Any]]
Collate: TypeAlias = Callable[[list[Sample]], Mapping[str, Any]]


def digest(*key: int | str) -> bytes:
    """32 bytes that follow from the key alone, on any platform and library version."""
    return hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=32).digest()


class _KeyedSeed(ISpawnableSeedSequence):
    """Seeds a generator in a quarter of the time that `SeedSequence` takes."""

    def __init__(self, entropy: bytes) -> None:
        self._entropy = entropy
        self._parent: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self._entropy, dtype, n_words)

    def spawn(self, n_children: int) -> Any:
        if self._parent is None:
            self._parent = np.random.SeedSequence(int.from_bytes(self._entropy, "little"))
        return self._parent.spawn(n_children)


class Context:
    """The second argument of every transform and mix operator.

    `rng` follows from `key`, which a reader makes of the seed, the epoch, the sample's position
    and the attempt. Build one yourself to call an operator outside a reader.
    """

    _rejection: str | None = None
    _declined: str | None = None
    """Set by a decoder: why the native kernel did not take the file, or "" if it did."""
    _max_pixels: int | None = None
    """Set by `Decode`: its limit also bounds what the operators after it make."""
    _targets: Any = None
    """Set within a Joint: it is told how each operator moves the pixels."""

    def __init__(
        self,
        *key: int | str,
        epoch: int = 0,
        index: int = 0,
        settings: Mapping[str, Any] | None = None,
        source_size: int | None = None,
    ) -> None:
        self.epoch = epoch
        self.index = index
        self.settings: Mapping[str, Any] = {} if settings is None else settings
        self.source_size = source_size
        self._key = key
        self._rng: np.random.Generator | None = None

    @property
    def rng(self) -> np.random.Generator:
        if self._rng is None:
            seed: Any = _KeyedSeed(digest(*self._key))
            self._rng = np.random.Generator(np.random.PCG64(seed))
        return self._rng

    def empty(self, field: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised C-ordered array for `field`.

        It may be the field's row of the batch, but only where no user's code can reach it.
        """
        return np.empty(shape, dtype)

    def reject(self, reason: str) -> Any:
        """`return ctx.reject("too short")` is `return None` with a reason for the log."""
        self._rejection = reason

    def read(self, paths: Sequence[str | os.PathLike[str]]) -> list[bytes]:
        """The bytes of files that the transform has only now chosen.

        In a reader, the call sends the sample back to the read stage, and its transforms then
        run again from the first, with the same draws. So ask early, before costly work.
        """
        contents = []
        for path in paths:
            try:
                with open(path, "rb") as file:
                    contents.append(file.read())
            except OSError as error:
                reason = f"cannot be read: {error.strerror}"
                raise SampleError(reason, path=os.fspath(path), stage="read") from error
        return contents

    def fetch(self, indices: Sequence[int]) -> list[Sample | SampleError]:
        """Other records of the source with their `"data"`, or why each could not be read.

        Sends the sample back as `read` does.
        """
        raise ReaderError("ctx.fetch needs a reader whose source is a sequence.")
