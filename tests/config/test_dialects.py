import sys

import pytest

from asyncreader import ConfigError
from asyncreader.config import from_config

PLUGIN = """
from asyncreader import Reader

name = "toy"

def recognises(config):
    return "Toy" in config

def reader(config, mode, options):
    records = [{"n": n, "mode": mode} for n in range(config.section("Toy").integer("count"))]
    return Reader(records, [], **{"batch_size": 2, "workers": 0, **options})
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(*points):
        info = tmp_path / "toy-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
        (info / "entry_points.txt").write_text("\n".join(["[asyncreader.dialects]", *points]))
        (tmp_path / "toy_dialect.py").write_text(PLUGIN)
        (tmp_path / "toy_broken.py").write_text("import an_extra_that_is_absent")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("toy_dialect", None)


def test_a_plugin_builds_the_reader_beside_a_broken_one(install):
    install("broken = toy_broken:dialect", "toy = toy_dialect")
    with from_config({"Toy": {"count": 9}}, "valid", {"Toy.count": 4}, batch_size=3) as reader:
        batches = list(reader)
    assert [batch["n"].tolist() for batch in batches] == [[0, 1, 2], [3]]
    assert batches[1]["mode"] == ["valid"]
    with pytest.raises(ConfigError, match=r"'Other'.*toy.*broken could not .*an_extra_that"):
        from_config({"Other": 1}, "train")


def test_two_matches_need_a_choice(install):
    install("toy = toy_dialect", "twin = toy_dialect")
    with pytest.raises(ConfigError, match="fits toy and twin"):
        from_config({"Toy": {"count": 4}}, "train")
    assert len(from_config({"Toy": {"count": 4}}, "train", dialect="twin")) == 2
    with pytest.raises(ConfigError, match="Did you mean 'twin'"):
        from_config({}, "train", dialect="twine")


@pytest.mark.parametrize(("mode", "meant"), [("Eval", "valid"), ("Train", "train")])
def test_unknown_mode(mode, meant):
    with pytest.raises(ConfigError, match=f"Did you mean '{meant}'"):
        from_config({}, mode)
