import json
from typing import NamedTuple

from PIL import Image

import asyncreader as ar
from asyncreader.cli import _preview, main
from asyncreader.config import _dialects

COLOURS = {"blue": (10, 40, 220), "green": (30, 200, 60), "red": (240, 20, 50)}


def save(path, colour=(9, 9, 9), size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size[::-1], colour).save(path)


def use_reader(monkeypatch, source, transforms, **implied):
    """Makes "any.yaml" the config of this reader, as another package's dialect would."""

    class Dialect:
        def reader(self, config, mode, options):
            return ar.Reader(source, transforms, **{"batch_size": 4, **implied, **options})

    monkeypatch.setattr(_dialects, "_recognise", lambda *_: Dialect())
    with open("any.yaml", "w") as file:
        file.write("any: 1")
    return "any.yaml"


def watch_cards(monkeypatch):
    """A list that gains the cards of each sheet that is drawn."""
    seen, draw = [], _preview.contact_sheet

    def watching(cards, font):
        seen.extend(cards)
        return draw(cards, font)

    monkeypatch.setattr(_preview, "contact_sheet", watching)
    return seen


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)


def command_line(capsys):
    """Runs `asyncreader` in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run
