"""Mistakes in configs, and the drop-in functions."""

import logging
import subprocess
import sys

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.config import Section
from asyncreader_paddle import ocr
from tests.ocr.inputs import DECODE, config, keep, noise, png, reader, words

MULTI = {"name": "MultiScaleDataSet"}


def chain(name, **parameters):
    return {"transforms": [DECODE, {name: parameters}]}


def augment(kind, **arguments):
    return chain("IaaAugment", augmenter_args=[{"type": kind, "args": arguments}])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_dir": "/absent"}, r"labels.txt:1: /absent/0.png does not exist.*data_dir"),
        ({"delimiter": ","}, r"labels.txt:1: expected an image, the delimiter ','"),
        ({"label_file_list": ["absent.txt"]}, "absent.txt does not exist"),
        ({"label_file_list": []}, "label_file_list: at least one"),
        ({"ratio_list": [1, 1]}, "2 ratios for 1 label files"),
        ({"ratio_list": 1.5}, "above 1"),
        ({"ratio_list": [0]}, "ratio_list leaves none"),
        ({"name": "PGDataSet"}, "PGDataSet is not supported"),
        ({"name": "SimpleDataset"}, "Did you mean 'SimpleDataSet'"),
        ({"name": "LMDBDataSet"}, r"data_dir: There is no data.mdb"),
        ({"loader": {"collate_fn": "DictCollator"}}, "DictCollator is not supported"),
        ({"loader": {"batch_size_per_card": 0}}, "batch_size_per_card: must be at least 1"),
        (MULTI, "needs a MultiScaleSampler"),
        ({"sampler": {"scales": [32]}}, "needs MultiScaleDataSet"),
        ({**MULTI, "sampler": {"scales": [32], "first": 1}}, r"sampler.first: unknown key"),
        ({**MULTI, "sampler": {"scales": [8]}}, "below divided_factor"),
        ({**MULTI, "sampler": {"scales": [[8]]}}, r"scales.0: must be \[width, height\]"),
        (chain("SVTRRecAug"), r"transforms.1: the operator SVTRRecAug is not supported"),
        (chain("VQATokenPad"), "VQATokenPad"),
        (chain("DecodeImage", img_mode="GRAY"), "GRAY is not supported"),
        (chain("RecResizeImg", image_shape=[1, 32, 100]), "3 channels, not 1"),
        (chain("RecAug", tia_prob=40), r"transforms.1.RecAug: tia_prob: must be from 0 to 1"),
        (chain("CTCLabelEncode"), "max_text_length: is missing"),
        (chain("MultiLabelEncode", gtc_encode="SRNLabelEncode"), "SRNLabelEncode is not supp"),
        (chain("NormalizeImage", scale="print(1)"), "scale"),
        (chain("DetResizeForTest", limit_side_len=64, limit_type="mean"), "limit_type: unknown"),
        (chain("MakeShrinkMap", shrink_ratio=0), "between 0 and 1"),
        ({**chain("RecConAug"), "ext_op_transform_idx": 0}, "would not go through DecodeImage"),
        (augment("GaussianBlur"), "GaussianBlur"),
        (augment("Affine", rotate=1, shear=5), "shear: unknown key"),
        (augment("Resize", size=[0, 1]), "above 0"),
    ],
)
def test_mistakes_are_found_while_building(tmp_path, changes, message):
    words(tmp_path, 2)
    with pytest.raises(ar.ConfigError, match=message):
        reader(config(tmp_path, **changes))


@pytest.mark.parametrize("mode", ["test", "infer"])
def test_a_mode_without_a_section(tmp_path, mode):
    with pytest.raises(ar.ConfigError, match=r"It has 'train' \(Train\), 'valid' \(Eval\)"):
        reader(config(tmp_path), mode)


def test_it_recognises_its_own_configs_only(tmp_path):
    assert ocr.dialect.recognises(Section(config(tmp_path)))
    assert not ocr.dialect.recognises(Section({"Global": {}, "DataLoader": config(tmp_path)}))


def test_the_extra_is_needed_only_by_what_uses_it():
    code = (
        "import sys; sys.modules.update(lmdb=None, pyclipper=None)\n"
        "from asyncreader_paddle.ocr import create_operators\n"
        "print(create_operators([{'RecAug': None}]))\n"
        "create_operators([{'MakeBorderMap': None}])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[RecAug]\n"
    assert "ConfigError" in done.stderr and "`ocr` extra" in done.stderr


def test_the_loader_gives_lists_and_logs_failures(tmp_path, caplog, monkeypatch):
    monkeypatch.delitem(sys.modules, "paddle", raising=False)
    words(tmp_path, 3)
    (tmp_path / "0.png").unlink()
    values = config(tmp_path, [DECODE, keep("label", "image")], loader={"batch_size_per_card": 1})
    loader = ocr.build_dataloader(values, "Eval", None, logging.getLogger("trainer"))
    assert (len(loader), len(loader.dataset), loader.dataset.need_reset) == (3, 3, False)
    for one_pass in (loader, loader()):
        assert [(label, image.shape) for label, image in one_pass] == [
            (["w1"], (1, 8, 16, 3)),
            (["w2"], (1, 8, 16, 3)),
        ]
    loader.close()
    told = [message for name, _, message in caplog.record_tuples if name == "trainer"]
    assert len(told) == 4 and all("labels.txt:1" in message for message in told[::2])
    assert told[1::2] == ["In this pass, of 3 samples, 1 failed and 0 were rejected."] * 2


def test_the_loaders_seed_and_mode(tmp_path):
    words(tmp_path, 12)
    values = config(tmp_path, [keep("label")], loader={"shuffle": True})
    a, b, c = (list(ocr.build_dataloader(values, "Train", None, None, s)) for s in (None, 1024, 1))
    assert a == b != c
    with pytest.raises(ar.ConfigError, match="'Train', 'Eval' or 'Test'"):
        ocr.build_dataloader(values, "train", None, None)


def test_transform_gives_a_list_a_dict_or_none():
    ops = ocr.create_operators([DECODE, keep("label", "image")])
    sample = {"image": png(3), "label": "a"}
    label, image = ocr.transform(sample, ops)
    assert label == "a" and (image == 3).all() and sample["image"] == png(3)
    assert ocr.transform(sample, ops[:1]).keys() == {"image", "label"}
    assert ocr.transform({"image": b"no image"}, ops) is None
    with pytest.raises(ar.SampleError, match="empty"):
        ocr.transform({"image": b""}, ops)
    with pytest.raises(ar.SampleError, match="KeepKeys needs 'label'"):
        ocr.transform({"image": png()}, ops)


def test_transform_takes_pixels_as_inference_does():
    steps = [{"DetResizeForTest": {"limit_side_len": 64, "limit_type": "max"}}]
    steps += [{"NormalizeImage": {"order": "hwc"}}, {"ToCHWImage": None}, keep("image", "shape")]
    image, shape = ocr.transform({"image": noise(64, 128)}, ocr.create_operators(steps))
    assert (image.shape, image.dtype) == ((3, 32, 64), np.float32)
    assert shape.tolist() == [64, 128, 0.5, 0.5]
