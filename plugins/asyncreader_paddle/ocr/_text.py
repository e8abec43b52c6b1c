"""From labels to ids."""

from __future__ import annotations

import string
from collections.abc import Callable

import numpy as np

from asyncreader import Context
from asyncreader.config import Section
from asyncreader.sources.listing import as_path, decode_pieces, excerpt, warn

from .._shared.operators import Array, DeterministicOp, Sample
from .._shared.read import series

# For an alphabet's size: the id of its first entry, the start, the end and the padding.
ENCODERS: dict[str, Callable[[int], tuple[int, list[int], list[int], int]]] = {
    "CTCLabelEncode": lambda size: (1, [], [], 0),
    "AttnLabelEncode": lambda size: (1, [0], [size + 1], 0),
    "SARLabelEncode": lambda size: (0, [size + 1], [size + 1], size + 2),
    "NRTRLabelEncode": lambda size: (4, [2], [3], 0),
}
_SHOWN = 5


def read_dictionary(path: str, encoding: str | None) -> list[str]:
    """Every line. Blank ones hold an index too, and a line of white space is that character."""
    path = as_path(path, "A dictionary")
    entries = "".join(decode_pieces(path, encoding)).removesuffix("\n").split("\n")
    listed = set(entries)
    for place, entry in enumerate(entries):
        # A space beside a character cannot be seen, and would only keep it from matching.
        if len(bare := entry.strip(" \t")) == 1 and bare not in listed:
            entries[place] = bare
    last = {entry: place for place, entry in enumerate(entries)}
    dead = [at for at, entry in enumerate(entries) if len(entry) != 1 or last[entry] != at]
    if dead and len(dead) < len(entries):
        shown = ", ".join(f"{at + 1} ({excerpt(entries[at])})" for at in dead[:_SHOWN])
        warn(
            f"{path}: lines that are not one character, or that a later line repeats, take an id "
            f"but can never match. Of those there are {len(dead):,}, starting with line {shown}."
        )
    return entries


class Alphabet:
    def __init__(self, given: Section) -> None:
        kind = given.get("character_type")
        path = None if kind == "en" else given.string("character_dict_path", None)
        self._lower = path is None and kind != "EN_symbol"
        if kind == "EN_symbol":
            entries = list(string.digits + string.ascii_letters + string.punctuation)
        elif path is None:
            entries = list(string.digits + string.ascii_lowercase)
        else:
            with given.blame("character_dict_path"):
                entries = read_dictionary(path, given.string("encoding", None))
            if not any(len(entry) == 1 for entry in entries):
                raise given.error(
                    f"{path} must have one character a line, but no line is one character.",
                    "character_dict_path",
                )
            entries += [" "] * given.boolean("use_space_char", False)
        self.size = len(entries)
        self._places = {entry: place for place, entry in enumerate(entries)}

    def places(self, label: str) -> list[int]:
        """Of the characters that it knows."""
        places = self._places
        return [places[c] for c in (label.lower() if self._lower else label) if c in places]


class TextEncoder(DeterministicOp):
    """Gives `start`, the ids, `end`, then `pad` up to `max_text_length`."""

    def __init__(self, name: str, given: Section, alphabet: Alphabet | None = None) -> None:
        self._name = name
        self.length = given.integer("max_text_length", minimum=1)
        self.alphabet = alphabet or Alphabet(given)
        self._first, self._start, self._end, self._pad = ENCODERS[name](self.alphabet.size)

    def __repr__(self) -> str:
        return self._name

    def encode(self, label: str, ctx: Context) -> tuple[Array, int] | None:
        """The padded ids, and how many of them are characters. None: the label is rejected."""
        places = self.alphabet.places(label) if len(label) <= self.length else []
        ids = [*self._start, *(place + self._first for place in places), *self._end]
        if len(label) > self.length or (places and len(ids) > self.length):
            marks = ", with its start and end," if places else ""
            ctx.reject(f"the label{marks} is longer than max_text_length ({self.length})")
        elif not places:
            ctx.reject(f"the label {'has no character of the dictionary' if label else 'is empty'}")
        else:
            return np.array(ids + [self._pad] * (self.length - len(ids)), np.int64), len(places)
        return None

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        if (encoded := self.encode(self.text(sample), ctx)) is None:
            return None
        sample["label"], sample["length"] = encoded[0], np.int64(encoded[1])
        if self._name == "CTCLabelEncode":
            counts = np.bincount(sample["label"], minlength=self.alphabet.size + 1)
            sample["label_ace"] = counts.astype(np.int64, copy=False)
        return sample


class MultiLabelEncode(DeterministicOp):
    def __init__(self, given: Section) -> None:
        name = given.choice(
            "gtc_encode", ENCODERS, None, unsupported=[str(given.get("gtc_encode"))]
        )
        self._ctc = TextEncoder("CTCLabelEncode", given)
        self._second = TextEncoder(name or "SARLabelEncode", given, self._ctc.alphabet)
        self._key = "label_gtc" if name else "label_sar"

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        label = self.text(sample)
        ctc, second = self._ctc.encode(label, ctx), self._second.encode(label, ctx)
        if ctc is None or second is None:
            return None
        return {
            "image": self.field(sample, "image"),
            "img_path": sample.get("img_path"),
            "label_ctc": ctc[0],
            self._key: second[0],
            "length": np.int64(ctc[1]),
        }


class ClsLabelEncode(DeterministicOp):
    def __init__(self, given: Section) -> None:
        # YAML reads an unquoted 180 as a number, which no label would ever equal.
        self._names = series(lambda names, key: str(names[key]))(given, "label_list")

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        label = self.text(sample)
        if label not in self._names:
            ctx.reject(f"the label is not in label_list ({', '.join(self._names)})")
            return None
        sample["label"] = self._names.index(label)
        return sample
