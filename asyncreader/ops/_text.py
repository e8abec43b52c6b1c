"""Text."""

from __future__ import annotations

import copy
import importlib
import os
from typing import Any

import numpy as np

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
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = _load(os.fspath(tokenizer))
        elif hasattr(tokenizer, "backend_tokenizer"):
            # transformers leaves the settings of its last call there.
            tokenizer = _plain(copy.deepcopy(tokenizer.backend_tokenizer))
        elif type(tokenizer).__module__.partition(".")[0] != "tokenizers":
            raise ConfigError(
                f"Tokenize takes a name, a file or a tokenizer of the tokenizers package, not "
                f"{type(tokenizer).__name__}."
            )
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.field, self.to = field, to
        last = self._tokenizer.token_to_id(end) if isinstance(end, str) else end
        if end is not None and (not isinstance(last, int) or last < 0):
            raise ConfigError(f"end must be one of the tokenizer's tokens or its id, not {end!r}.")
        self._end = [] if last is None else [last]

    def __repr__(self) -> str:
        return f"Tokenize(field={self.field!r}, to={self.to!r})"

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if not isinstance(text := sample.get(self.field), str):
            found = f"has {type(text).__name__}" if self.field in sample else f"has {list(sample)}"
            raise SampleError(f"{self!r} needs text in {self.field!r}, but the sample {found}.")
        try:
            text.encode()  # Some versions would replace it without a word.
        except UnicodeError:
            reason = f"its {self.field!r} is not valid Unicode: it has half of a surrogate pair"
            raise SampleError(reason) from None
        ids = self._tokenizer.encode(text).ids
        sample[self.to] = np.array([*ids, *self._end] if self._end else ids, np.int64)
        return sample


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
