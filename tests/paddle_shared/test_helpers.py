import warnings

import pytest

import asyncreader as ar
from asyncreader.config import Section
from asyncreader_paddle._shared.operators import run_operators
from asyncreader_paddle._shared.read import literal, with_literals
from tests.clas.configs import current
from tests.ocr import inputs


def test_literals_are_read_outside_lists_only():
    values = {"a": {"b": "1e-4", "c": "None", "d": "(1, -2)", "e": "['x']"}, "f": ["1", {"g": "2"}]}
    converted = with_literals(Section(values, file="c.yaml"))
    assert converted == {"a": {"b": 1e-4, "c": None, "d": (1, -2), "e": ["x"]}, "f": values["f"]}
    assert (converted.file, values["a"]["c"]) == ("c.yaml", "None")


@pytest.mark.parametrize(
    "text",
    ["", " ", ",", "1./255.", "./data", "print(1)", "1if x", "'\\d'", "{[]: 1}", "(" * 999, "007"],
)
def test_other_text_stays_and_nothing_is_printed(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert literal(text) == text
    assert not caught


def test_operators_run_on_a_copy_with_fresh_draws():
    def draw(sample, ctx):
        sample["draw"] = ctx.rng.random()
        return sample

    sample = {}
    assert run_operators(sample, [draw]) != run_operators(sample, [draw])
    assert run_operators(sample, [lambda sample, ctx: None, draw]) is None
    assert sample == {}


@pytest.mark.parametrize("project", ["clas", "ocr", "video"])
def test_a_signed_folders_query_follows_each_name(project, tmp_path):
    root, path = "http://127.0.0.1/data?signature=1", tmp_path / "labels.txt"
    path.write_text("a.jpg 1\n" if project == "video" else "a.jpg\t1,0\n")
    if project == "clas":
        config = current(path, name="MultiLabelDataset", image_root=root)
    elif project == "ocr":
        config = inputs.config(tmp_path, data_dir=root)
    else:
        entry = {"format": "VideoDataset", "file_path": path, "data_prefix": root}
        chain = {"decode": {"name": "DecodeSampler", "num_frames": 1, "sampling_rate": 1}}
        config = {"DATASET": {"valid": entry}, "PIPELINE": {"valid": chain}}
    source = ar.from_config(config, "valid").source
    assert source[0]["path"] == "http://127.0.0.1/data/a.jpg?signature=1"
