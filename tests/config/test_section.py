from pathlib import Path

import pytest

from asyncreader import ConfigError, config
from asyncreader.config import Section, _operators, build_operators


def section(**values):
    return Section({"Train": values}, file="c.yaml").section("Train")


def test_typed_values():
    part = section(a="1./4", b=3.0, c="False", d=Path("x"), e=None, f=2012, g="Crop")
    assert (part.number("a"), part.boolean("c"), part.string("d")) == (0.25, False, "x")
    assert repr(part.integer("b")) == "3"
    assert (part.integer("e", 5), part.string("f"), part.choice("g", ["Crop"])) == (
        5,
        "2012",
        "Crop",
    )
    assert part.section("e", required=False) == {}


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda s: s.integer("batch_size"), "batch_size: is missing. Is 'batchsize'"),
        (
            lambda s: s.only("batch_size", "name"),
            "batchsize: unknown key. Did you mean 'batch_size'",
        ),
        (lambda s: s.integer("batchsize"), "batchsize: must be a whole number"),
        (lambda s: s.number("batchsize", minimum=2), "batchsize: must be at least 2"),
        (lambda s: s.number("name"), "name: 'crop' is not a number"),
        (lambda s: s.boolean("name"), "name: must be true or false"),
        (lambda s: s.section("name"), "name: expected keys and values"),
        (lambda s: s.sections("name"), "name: expected a list"),
        (lambda s: s.choice("name", ["Crop"]), "name: unknown name 'crop'. Did you mean 'Crop'"),
        (lambda s: s.choice("name", ["Crop"], unsupported=["crop"]), "name: crop is not supported"),
    ],
)
def test_errors_name_the_key_path(read, message):
    with pytest.raises(ConfigError, match=f"^c.yaml: Train.{message}"):
        read(section(batchsize=1.5, name="crop"))


def crop(size, classes=None):
    if size < 1:
        raise ConfigError("size must be positive.")
    return ("crop", size, classes)


TABLE = {"Crop": crop, "Both": lambda: ["a", "b"], "Nothing": lambda: None, "Any": lambda **k: k}


def build(*entries, **options):
    return build_operators(section(ops=list(entries)).sections("ops"), TABLE, **options)


def test_forms_of_an_entry():
    built = build({"Crop": {"size": 1}}, {"name": "Crop", "size": 2}, {"Both": None}, "Nothing")
    assert built == [("crop", 1, None), ("crop", 2, None), "a", "b"]


def test_shared_values_win_and_reach_only_those_that_take_them():
    entries = [{"Crop": {"size": 1, "classes": 2, "x": 0}}, {"Any": {"y": 1}}, "Both"]
    built = build(*entries, shared={"classes": 9}, ignore_unknown=True)
    assert built == [("crop", 1, 9), {"y": 1, "classes": 9}, "a", "b"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"Corp": None}, ": unknown operator 'Corp'. Did you mean 'Crop'"),
        ({"AugMix": None}, ": the operator AugMix is not supported"),
        ({"Crop": {"sise": 1}}, ".Crop.sise: unknown parameter. Did you mean 'size'"),
        ({"Crop": None}, ".Crop.size: is missing"),
        ({"Crop": None, "size": 1}, ": expected one operator.*indented"),
        ({"Crop": {"size": 0}}, ".Crop: size must be positive"),
        ({"Crop": {"size": "big"}}, ".Crop: TypeError"),
        (3, ": expected keys and values"),
    ],
)
def test_bad_entries(entry, message):
    with pytest.raises(ConfigError, match=f"^c.yaml: Train.ops.1{message}"):
        build("Both", entry, unsupported=["AugMix"])


def test_registered_operators(monkeypatch):
    monkeypatch.setattr(_operators, "_registered", {})
    config.register_operator("AugMix", lambda width=3: width)
    config.register_operator("Both", lambda: "mine")
    assert build({"AugMix": {"width": 5}}, "Both", unsupported=["AugMix"]) == [5, "mine"]
