"""Text."""

from __future__ import annotations

import copy
import importlib
import numbers
import os
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import ConfigError, SampleError, explain
from ..data.context import Context, Sample
from .base.builtin import BuiltIn


class Tokenize(BuiltIn):
    """Puts the int64 token ids of the text in `field` into `to`.

    `tokenizer` is a name on Hugging Face's hub, a `tokenizer.json` or its folder, or a tokenizer of
    `tokenizers` or `transformers`. One that is loaded here neither pads nor truncates. `end` is a
    token, or its id, to add after each text.
    """

    deterministic = True

    def __init__(
        self, tokenizer: Any, field: str = "text", to: str = "ids", end: str | int | None = None
    ) -> None:
        splits = getattr(tokenizer, "split_special_tokens", None)
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = _load(os.fspath(tokenizer))
        elif hasattr(tokenizer, "backend_tokenizer"):
            # transformers leaves the settings of its last call there.
            tokenizer = _plain(copy.deepcopy(tokenizer.backend_tokenizer))
        elif type(tokenizer).__module__.partition(".")[0] != "tokenizers":
            raise ConfigError(
                f"Tokenize takes a name, a file or a tokenizer of the tokenizers package, not "
                f"{type(tokenizer).__name__}. Call any other in a transform of your own."
            )
        self._splits_special = bool(getattr(tokenizer, "encode_special_tokens", False) or splits)
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self._is_compiled = not hasattr(self._tokenizer, "encode_batch_fast")  # From 1.0.
        self.field, self.to = field, to
        self._end = None if end is None else np.array([self._id_of(end)], np.int64)

    def __repr__(self) -> str:
        return f"Tokenize(field={self.field!r}, to={self.to!r})"

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if not isinstance(text := sample.get(self.field), str):
            found = f"has {type(text).__name__}" if self.field in sample else f"has {list(sample)}"
            raise SampleError(f"{self!r} needs text in {self.field!r}, but the sample {found}.")
        try:
            if not text.isascii():
                text.encode()  # Some versions would replace it without a word.
        except UnicodeError:
            reason = f"its {self.field!r} is not valid Unicode: it has half of a surrogate pair"
            raise SampleError(reason) from None
        ids = self._ids_of(text)
        sample[self.to] = ids if self._end is None else np.concatenate((ids, self._end))
        return sample

    def _ids_of(self, text: str) -> Array:
        tokenizer = self._tokenizer
        if self._is_compiled:
            encoding = tokenizer.encode(text, encode_special_tokens=self._splits_special)
            return np.from_dlpack(encoding.ids_dlpack)
        if self._splits_special:
            tokenizer.encode_special_tokens = True  # Copying and pickling lose it.
        # This finds no offsets, which saves a fifth. But it would start a thread for each core.
        if os.environ.get("RAYON_NUM_THREADS") == "1":
            return np.array(tokenizer.encode_batch_fast([text])[0].ids, np.int64)
        return np.array(tokenizer.encode(text).ids, np.int64)

    def _id_of(self, token: Any) -> int:
        found = self._tokenizer.token_to_id(token) if isinstance(token, str) else token
        if not isinstance(found, numbers.Integral) or int(found) < 0:
            raise ConfigError(
                f"end must be one of the tokenizer's tokens or its id, not {token!r}."
            )
        return int(found)


def _load(name: str) -> Any:
    try:
        kind = importlib.import_module("tokenizers").Tokenizer
    except ImportError:
        raise ConfigError(
            "ops.Tokenize needs tokenizers. Install asyncreader with its `text` extra: "
            'pip install ".[text]"'
        ) from None
    path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
    try:
        is_file = os.path.exists(path) or path.endswith(".json")
        return _plain(kind.from_file(path) if is_file else kind.from_pretrained(name))
    except Exception as error:
        raise ConfigError(f"The tokenizer {name} cannot be loaded: {explain(error)}") from error


def _plain(tokenizer: Any) -> Any:
    """A file may ask for truncation, which would lose text without a word."""
    if hasattr(tokenizer, "no_truncation"):
        tokenizer.no_truncation()
        tokenizer.no_padding()
    else:
        tokenizer.truncation = tokenizer.padding = None
    return tokenizer
