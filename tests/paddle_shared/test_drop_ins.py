"""What the drop-ins add for trainers. tests/conformance/trainers drives them as trainers do."""

import subprocess
import sys

import numpy as np
import pytest

import asyncreader as ar
from asyncreader_paddle import clas, ocr, video
from tests.clas.configs import SMALL, current, write_list
from tests.ocr import inputs

CROP = [SMALL[0], {"RandCropImage": {"size": 8}}]


@pytest.fixture
def config(tmp_path):
    return current(write_list(tmp_path, 8), transform_ops=CROP)


def images(batches):
    return [np.asarray(batch[0]).tobytes() for batch in batches]


def seeded(seed, config, **options):
    np.random.seed(seed)
    return clas.build_dataloader(config, "Train", None, **options)


def test_a_given_seed_is_not_mixed_with_the_trainers(config):
    with ar.from_config(config, "train", seed=5) as reader:
        expected = [batch["image"].tobytes() for batch in reader]
    assert images(seeded(1, config | {"Global": {"seed": 5}})) == expected
    np.random.seed(2)
    assert images(clas.build_dataloader(config, "Train", None, seed=5)) == expected


def test_a_state_brings_its_seed(config):
    with ar.from_config(config, "train") as reader:
        batches = iter(reader)
        next(batches)
        state, expected = reader.state_dict(), [batch["image"].tobytes() for batch in batches]
    loader = seeded(1, config)
    loader.reader.load_state_dict(state)
    assert images(loader) == expected != []


@pytest.mark.anyio
async def test_an_error_stays_until_the_loader_is_closed(config, tmp_path, caplog):
    loader, photo = seeded(0, config, on_error="raise"), tmp_path / "5.jpg"
    photo.rename(tmp_path / "away")
    with pytest.raises(ar.SampleError, match=r"5\.jpg"):
        list(loader)
    (tmp_path / "away").rename(photo)
    with pytest.raises(ar.SampleError, match=r"5\.jpg"):
        await anext(aiter(loader))
    assert caplog.text.count("The loader has stopped") == 1
    await loader.aclose()
    assert len(list(loader)) == 2


def test_an_abandoned_pass_is_no_lasting_error(config):
    loader = seeded(0, config)
    old = iter(loader)
    next(old)
    next(iter(loader))
    with pytest.raises(ar.ReaderError, match="abandoned"):
        next(old)
    assert len(list(loader)) == 2


def test_collate_fn_mixes_a_list_of_samples(tmp_path):
    config = current(write_list(tmp_path, 8), batch_transform_ops=[{"MixupOperator": None}])
    rows = seeded(0, config).collate_fn([(np.full((3, 2, 2), n, "f"), n) for n in range(4)])
    assert [target.shape for _, target in rows] == [(30,)] * 4
    assert seeded(0, config, mix=()).collate_fn is None


def test_a_rebuilt_ocr_loader_keeps_the_options(tmp_path):
    inputs.words(tmp_path, 6)
    config = inputs.config(tmp_path)
    loader = ocr.build_dataloader(config, "Train", None, None, batch_size=2)
    assert loader.dataset.need_reset
    loader = ocr.build_dataloader(config, "Train", None, None, seed=4)
    assert (len(list(loader)), loader.reader.current_epoch) == (3, 4)
    assert not loader.dataset.need_reset


def test_a_lost_sample_is_printed_once(tmp_path):
    write_list(tmp_path, 8)
    (tmp_path / "5.jpg").unlink()
    script = f"""
import logging, sys
from asyncreader_paddle.clas import build_dataloader
config = {current(tmp_path / "list.txt")}
list(build_dataloader(config, "Eval", None))
logging.getLogger("ppcls").addHandler(logging.StreamHandler(sys.stdout))
list(build_dataloader(config, "Eval", None))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == done.stderr and done.stdout.count("5.jpg") == 1


def lacking(config, mode="train"):
    with pytest.raises(ar.ConfigError) as caught:
        ar.from_config(config, mode)
    *lines, advice = str(caught.value).splitlines()
    assert "cannot be imported" in advice and "PYTHONPATH" in advice
    return [line.split(":")[0] for line in lines]


def test_one_message_has_all_that_a_clas_config_lacks(tmp_path):
    chain = [{"Resize": None}, {"RandFlipImage": None}, {"ToTensor": None}]
    config = current(tmp_path, {"name": "PKSampler"}, name="Market1501", transform_ops=chain)
    config["DataLoader"]["Eval"] = {
        "Query": current(tmp_path, name="VeriWild")["DataLoader"]["Eval"]
    }
    assert lacking(config) == [
        "DataLoader.Train.dataset.name",
        "DataLoader.Train.sampler.name",
        "DataLoader.Train.dataset.transform_ops.0",
        "DataLoader.Train.dataset.transform_ops.2",
        "DataLoader.Eval.Query.dataset.name",
    ]


def test_one_message_has_all_that_an_ocr_config_lacks(tmp_path):
    chain = [inputs.DECODE, {"TableLabelEncode": None}, {"ResizeTableImage": None}]
    config = inputs.config(tmp_path, chain, name="PubTabDataSet", loader={"collate_fn": "Mine"})
    places = ["loader.collate_fn", "dataset.name", "dataset.transforms.1", "dataset.transforms.2"]
    assert lacking(config) == [f"{part}.{place}" for part in ("Train", "Eval") for place in places]


def test_one_message_has_all_that_a_video_config_lacks():
    entry = {"format": "SkeletonDataset"}
    chain = {"sample": {"name": "AutoPadding"}, "transform": [{"SkeletonNorm": None}]}
    config = {
        "DATASET": {"train": entry, "test": entry},
        "PIPELINE": {"train": chain, "test": chain},
    }
    places = ["DATASET.{}.format", "PIPELINE.{}.sample", "PIPELINE.{}.transform.0"]
    assert lacking(config) == [at.format(mode) for mode in ("train", "test") for at in places]
    with pytest.raises(ar.ConfigError, match=r"(?s)SkeletonDataset.*AutoPadding.*SkeletonNorm"):
        video.build_dataset((entry, chain))
