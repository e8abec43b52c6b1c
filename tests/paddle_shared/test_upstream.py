"""Parts taken from a project, here a small one of PaddleClas's shape that needs no Paddle."""

import random
import signal
import sys
import threading

import numpy as np
import pytest

import asyncreader as ar
from asyncreader_paddle import clas, ocr, video
from tests.clas.configs import SMALL, current, write_list
from tests.ocr import inputs

OPERATORS = """
import os, random
from functools import partial
import numpy as np
from PIL import ImageOps

OF_MODULE = np.random.default_rng()

class Noise:
    of_class = random.Random()
    def __init__(self):
        self.inner = [{"own": np.random.default_rng(), "plain": random.Random()}]
    def __call__(self, image):
        own, plain = self.inner[0].values()
        draws = [random, np.random, own, plain, np.random.default_rng()]
        self.kept = getattr(self, "kept", None) or np.random.default_rng()
        draws[2:4] = [Both(own, OF_MODULE, self.kept), Both(plain, self.of_class)]
        image = image.astype(float)
        image[0, :5, 0] = [each.random() for each in draws]
        return image

class Both:
    def __init__(self, *generators):
        self.random = lambda: sum(each.random() for each in generators)

class Framed:
    def __init__(self, **others):
        self.chances = {Border(**others): 1}
    def __call__(self, image): ...

class Border:
    def __init__(self, width, **others):
        self.width = eval(width)
    def __call__(self, image):
        return ImageOps.expand(image, self.width)

class Turn:
    def __call__(self, data):
        return {**data, "img": np.rot90(data["img"]), "turns": 1}

class CropImage:
    def __init__(self, size, corner=False):
        self.size = size
    def __call__(self, image):
        return image[: self.size, : self.size]

class Reverse:
    def __init__(self, class_num):
        self.classes = class_num
    def __call__(self, rows):
        return [(image, self.classes - label) for image, label in rows]
"""
DATA = """
import logging, os, signal
import numpy as np

def term_mp(number, frame):
    raise SystemExit("It would kill the group.")
signal.signal(signal.SIGTERM, term_mp)

def create_operators(entries):
    raise NotImplementedError

class Turned:
    def __init__(self, image_root, cls_label_path, transform_ops):
        self.images = [f"{image_root}/{line.split()[0]}" for line in open(cls_label_path)]
        self.ops = create_operators(transform_ops)
    def __len__(self):
        return len(self.images)
    def __getitem__(self, index):
        try:
            data = {"img": open(self.images[index], "rb").read()}
            for op in self.ops:
                data = op(data)
            return data["img"], data["turns"], signal.getsignal(signal.SIGTERM) is term_mp
        except Exception as error:
            logging.getLogger("ppcls").error(error)
            return self.__getitem__(np.random.randint(len(self)))

class DistributedBatchSampler:
    def __init__(self, dataset, batch_size, shuffle=False, drop_last=False): ...
    def __iter__(self): ...

class Pairs:
    def __init__(self, dataset, batch_size):
        self.order, self.rows = list(range(len(dataset.labels))), batch_size
    def __len__(self):
        return 5
    def __iter__(self):
        np.random.shuffle(self.order)
        return (self.order[at : at + self.rows] for at in range(0, len(self.order), self.rows))
"""
IMAUG = """
class IaaAugment:
    def __init__(self, augmenter_args):
        eval(augmenter_args[0]["type"].replace("Fliplr", "1"))
    def __call__(self, data): ...

class DecodeImage:
    def __init__(self, img_mode="RGB", **kwargs):
        self.value = kwargs.get("constant")
    def __call__(self, data):
        return {**data, "image": self.value}
"""
REGISTRY = """
from ppcls.data.preprocess import Reverse

class PIPELINES:
    _obj_map = {"Reverse": Reverse}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    files = {"ppcls/data/preprocess": OPERATORS, "ppcls/data/__init__": DATA}
    files |= {"ppocr/data/imaug": IMAUG, "ppocr/data/collate_fn": ""}
    files |= {"paddlevideo/loader/registry": REGISTRY}
    for name, text in files.items():
        (path := tmp_path / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    packages = "ppcls", "ppocr", "paddlevideo"
    for name in [name for name in sys.modules if name.startswith(packages)]:
        del sys.modules[name]


@pytest.fixture
def config(tmp_path):
    path = write_list(tmp_path, 8)
    return lambda *steps, **keys: current(path, transform_ops=[*SMALL, *steps], **keys)


def column(config, field="image", epoch=0, **options):
    with ar.from_config(config, "train", **{"workers": 0, **options}) as reader:
        return np.concatenate([batch[field] for batch in reader.epoch(epoch)])


def test_every_kind_of_draw_follows_the_seed_on_any_workers(config):
    def draws(**options):
        return column(config("Noise"), **options)[:, 0, 0, :5]

    states = random.getstate(), np.random.get_state()[1].tobytes()
    here = draws(seed=1)
    assert (random.getstate(), np.random.get_state()[1].tobytes()) == states
    assert (draws(seed=1, workers=2) == here).all()
    assert (draws(seed=1, epoch=1) != here).all()
    assert (draws(seed=2) != here).all() and (here[0] != here[1]).all()


def test_one_line_names_the_parts(config, caplog):
    ar.from_config(config("Noise", sampler={"name": "Pairs", "batch_size": 2}), "train")
    assert caplog.messages == [
        "These parts run as PaddleClas's own code: Noise (operator), Pairs (sampler)."
    ]


def test_an_operator_gets_a_pil_image_where_upstream_would_give_one(config):
    resize = {"ResizeImage": {"size": 6, "backend": "pil", "return_numpy": False}}
    border = {"Border": {"width": "4 // 2"}}
    images = column(config(resize, "RandFlipImage", border, "RandFlipImage", border))
    assert images.shape == (8, 3, 14, 14) and not images[..., :4].any()


@pytest.mark.parametrize("name", ["os", "np", "partial", "ImageOps", "os.system", "Turned"])
def test_only_operators_are_looked_up(config, name):
    with pytest.raises(ar.ConfigError, match=f"unknown operator '{name}'"):
        ar.from_config(config(name), "train")


def test_a_value_is_not_run_as_code(config, tmp_path):
    with pytest.raises(ar.ConfigError, match=r"2\.Border: .* is not a number"):
        ar.from_config(config({"Border": {"width": f"os.mkdir('{tmp_path}/ran')"}}), "train")
    assert not (tmp_path / "ran").exists()


def test_a_parameter_is_obeyed_or_named(config, caplog):
    whole = column(config())
    assert (column(config({"CropImage": {"size": 2, "corner": True}})) == whole[..., :2, :2]).all()
    with pytest.raises(ar.ConfigError, match=r"CropImage\.cornre: unknown parameter"):
        column(config({"CropImage": {"size": 2, "cornre": True}}))
    ar.from_config(config({"Border": {"width": "1", "colour": 3}}), "train")
    assert "Border.colour has no effect" in caplog.text


def test_a_key_that_is_handed_on_is_not_said_to_have_no_effect(config, caplog):
    ar.from_config(config({"Framed": {"width": "1", "colour": 3}}), "train")
    assert "Framed.colour has no effect" in caplog.text and "width" not in caplog.text


def test_a_key_that_upstream_would_refuse_is_refused(config):
    sampler = {"name": "DistributedBatchSampler", "batch_size": 2, "shufle": True}
    with pytest.raises(ar.ConfigError, match=r"shufle: unknown key\. Did you mean 'shuffle'"):
        ar.from_config(config(sampler=sampler), "train")


def test_the_reason_for_upstreams_operator_is_told(caplog):
    ocr.create_operators([{"IaaAugment": {"augmenter_args": [{"type": "Fliplr", "arg": {}}]}}])
    assert "Did you mean 'args'? So PaddleOCR's IaaAugment runs in place of ours" in caplog.text
    with pytest.raises(ar.ConfigError, match=r"Flipl is not supported\. Supported: Fliplr"):
        ocr.create_operators([{"IaaAugment": {"augmenter_args": [{"type": "Flipl"}]}}])


def test_an_ocr_operator_stays_ours_unless_upstream_reads_the_key(caplog):
    def decoded(**keys):
        ops = ocr.create_operators([{"DecodeImage": keys}])
        return ocr.transform({"image": inputs.png(5)}, ops)["image"]

    assert decoded(constant=7) == 7 and (decoded(stray=7) == 5).all()
    assert "DecodeImage.stray has no effect" in caplog.text


def test_a_batch_operator_gets_the_classes(config):
    assert column(config(batch_transform_ops=["Reverse"]), "label").tolist()[:2] == [30, 29]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("content", [None, "no picture"])
def test_a_data_set_cannot_hide_a_bad_sample(config, tmp_path, caplog, workers, content):
    values, bad = config("Turn", name="Turned"), tmp_path / "5.jpg"
    bad.write_text(content) if content else bad.unlink()
    loader = clas.build_dataloader(values, "Eval", workers=workers)
    _, turns, handlers = (np.concatenate(field) for field in zip(*loader, strict=True))
    assert turns.tolist() == [1] * 7 and not handlers.any()
    [error] = loader.reader.failures
    assert (error.path, error.index) == (str(bad), 5)
    assert ("not an image" if content else "No such file") in error.reason
    assert sum("5.jpg" in message for message in caplog.messages) == 1


def test_the_project_can_be_imported_on_another_thread(config):
    before, readers = signal.getsignal(signal.SIGTERM), []
    build = threading.Thread(target=lambda: readers.append(column(config("Noise"))))
    build.start()
    build.join()
    assert readers and signal.getsignal(signal.SIGTERM) == before


def test_a_sampler_resumes_and_keeps_ranks_in_step(config):
    values = config(sampler={"name": "Pairs", "batch_size": 2})
    with ar.from_config(values, "train") as reader:
        first, batches = [batch["label"].tolist() for batch in reader], iter(reader)
        next(batches)
        state, rest = reader.state_dict(), [batch["label"].tolist() for batch in batches]
    with ar.from_config(values, "train") as reader:
        reader.load_state_dict(state)
        assert [batch["label"].tolist() for batch in reader] == rest != first[1:]
    one, other = (column(values, "label", rank=rank, world_size=2).tolist() for rank in (0, 1))
    assert len(one) == len(other) == 10 and one != other


def test_a_sampler_draws_in_the_callers_thread_with_shard(config, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    values, threads = config(sampler={"name": "Pairs", "batch_size": 2}), set()
    expected = column(values, "label").tolist()
    monkeypatch.setattr(
        sys.modules["ppcls.data"].Pairs,
        "set_epoch",
        lambda self, epoch: threads.add(threading.current_thread()),
        raising=False,
    )
    assert column(values, "label", shard=True).tolist() == expected
    assert threads == {threading.current_thread()}


def test_a_video_batch_pipeline_names_its_part(caplog):
    mix = video.build_batch_pipeline({"name": "Reverse", "class_num": 9})
    assert [label for _, label in mix([(np.zeros(2), 1), (np.zeros(2), 2)])] == [8, 7]
    assert caplog.messages == ["These parts run as PaddleVideo's own code: Reverse (operator)."]
