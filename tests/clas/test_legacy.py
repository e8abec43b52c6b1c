"""The 2020 dialect."""

import copy
import inspect
import os

import numpy as np
import pytest

import asyncreader as ar
from asyncreader_paddle import clas
from tests.clas.configs import batches_of, legacy, rows_of


def order(reader, epoch=0):
    return [index for rows in rows_of(reader, epoch) for index in rows]


def test_calling_gives_a_generator_function_of_tuple_lists(listed):
    config = legacy(listed)
    untouched = copy.deepcopy(config)
    reader = clas.Reader(config, "train")
    generate = reader()
    assert inspect.isgeneratorfunction(generate)
    first, second = list(generate()), list(generate())
    assert len(first) == len(reader) == 5 and {type(batch) for batch in first} == {list}
    image, label = first[0][0]
    assert (image.shape, image.dtype, type(label)) == ((3, 8, 8), np.float32, int)
    assert [label for _, label in first[0]] != [label for _, label in second[0]]
    assert config == untouched


def test_mix_needs_use_mix_and_training(listed):
    config = legacy(listed, mix=[{"MixupOperator": None}])

    def width(mode):
        return len(next(clas.Reader(config, mode)()())[0])

    assert width("train") == 2
    config["use_mix"] = True
    assert (width("train"), width("valid")) == (4, 2)
    del config["TRAIN"]["mix"]
    with pytest.raises(ar.ConfigError, match=r"TRAIN\.mix: is missing"):
        clas.Reader(config)


def test_validation_keeps_the_short_batch_and_is_not_sharded(listed, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    config = legacy(listed, batch_size=8)
    assert list(map(len, rows_of(ar.from_config(config, "valid")))) == [4, 4, 4, 4, 4, 3]
    assert order(ar.from_config(config, "valid", shuffle=False)) == list(range(23))


def test_validation_can_be_sharded_on_request(listed):
    seen = []
    for rank in range(2):
        for batch in batches_of(ar.from_config(legacy(listed), "valid", rank=rank, world_size=2)):
            seen += batch.indices[batch.valid].tolist()
    assert sorted(seen) == list(range(23))


def test_the_seed_fixes_the_order(listed):
    config = legacy(listed)
    assert order(ar.from_config(config, "train"), 3) == order(ar.from_config(config, "train"), 3)
    overridden = clas.Reader(config, "valid", seed=7).reader
    assert order(overridden) == np.random.RandomState(7).permutation(23).tolist()
    unseeded = ar.from_config(legacy(listed, shuffle_seed="None"), "valid")
    assert order(unseeded, 0) != order(unseeded, 1)


@pytest.mark.parametrize(
    ("use_gpu", "environment", "rows"),
    [
        (True, {"CUDA_VISIBLE_DEVICES": ""}, 12),
        (True, {"CUDA_VISIBLE_DEVICES": "0,3,-1,2", "CPU_NUM": "3"}, 6),
        (False, {"CUDA_VISIBLE_DEVICES": "0,1", "CPU_NUM": "3"}, 4),
        (True, {"CUDA_VISIBLE_DEVICES": "0,1", "PADDLE_TRAINERS_NUM": "5"}, 2),
    ],
)
def test_the_batch_is_shared_among_devices(listed, monkeypatch, use_gpu, environment, rows):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    config = {**legacy(listed, batch_size=12), "use_gpu": use_gpu}
    assert len(rows_of(ar.from_config(config, "train"))[0]) == rows


def test_exceptions(listed, monkeypatch):
    with pytest.raises(clas.ModeException, match="'eval'"):
        clas.Reader(legacy(listed), "eval")
    with pytest.raises(clas.ModeException, match="TEST: is missing"):
        clas.Reader({"TRAIN": legacy(listed)["TRAIN"]}, "test")
    with pytest.raises(clas.SampleNumException, match="23 samples"):
        clas.Reader(legacy(listed, batch_size=24))
    assert len(clas.Reader(legacy(listed, batch_size=24), "valid")) == 1
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    with pytest.raises(clas.ShuffleSeedException):
        clas.Reader(legacy(listed, shuffle_seed=None))
    with pytest.raises(ar.ConfigError, match="1 cannot be shared among 2"):
        clas.Reader(legacy(listed, batch_size=1))


def test_test_mode_lists_images_by_content(listed, monkeypatch):
    folder = listed.parent
    monkeypatch.chdir(folder)
    (folder / "inner.jpg").mkdir()
    (folder / "notes.jpg").write_text("BMW")
    (folder / "0.jpg").rename(folder / "no suffix")
    before = sorted(os.listdir())
    [batch] = batches_of(ar.from_config(legacy(listed), "test", batch_size=20, shuffle=False))
    names = [f"{number}.jpg" for number in range(1, 8)] + ["no suffix"]
    assert list(map(os.path.basename, batch["path"])) == names
    assert not batch["label"].any() and sorted(os.listdir()) == before


def test_other_configs_with_these_sections_are_not_claimed():
    assert not clas.dialect.recognises(ar.config.Section({"MODEL": {}, "TRAIN": {"batch_size": 1}}))
