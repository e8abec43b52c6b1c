"""The real training scripts, with the one import changed as the guides say."""

import re
import shutil
import socket

import pytest
import yaml

from tests.conformance.upstream import generated
from tests.conformance.upstream.projects import finish, installed, start

pytestmark = pytest.mark.long


@pytest.fixture
def clone(reference, tmp_path, monkeypatch):
    pytest.importorskip("paddle")
    monkeypatch.chdir(tmp_path)

    def clone(project, old, new, *files):
        folder = shutil.copytree(installed(project), tmp_path / "clone")
        for name in files:
            replace(folder / name, old, new)
        return folder

    return clone


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def test_paddleocr_trains_resumes_and_evaluates(clone, reference, tmp_path):
    scripts = "tools/train.py", "tools/eval.py"
    folder = clone("paddleocr", "from ppocr.data ", "from asyncreader_paddle.ocr ", *scripts)
    for name in ("modeling/architectures", "losses", "optimizer", "metrics"):
        generated.write(folder / f"ppocr/{name}.py", f"from {__package__}.ocr_model import *")
    config = yaml.safe_load((reference / "configs/paddleocr/rec_icdar15_train.yml").read_bytes())
    config["Global"] |= {"use_gpu": False, "epoch_num": 2, "save_epoch_step": 1}
    config["Global"] |= {"print_batch_step": 1, "log_smooth_window": 1, "eval_batch_step": [0, 3]}
    config["Global"] |= {"character_dict_path": None, "save_model_dir": "out"}
    config["Train"]["dataset"]["transforms"].insert(1, {"SVTRRecAug": None})
    for part in (config["Train"], config["Eval"]):
        generated.for_ocr(part["dataset"])
        part["loader"] |= {"batch_size_per_card": 4, "num_workers": 1}
    (tmp_path / "config.yml").write_text(yaml.safe_dump(config))

    def run(script, *changes):
        [log] = finish(start([], folder / script, "-c", "config.yml", *changes, cwd=tmp_path))
        return log, re.findall(r"epoch: \[(\d)/2\].* loss: ([\d.]+)", log)

    log, whole = run(scripts[0])
    assert log.count("These parts run as PaddleOCR's own code: SVTRRecAug (operator).") == 1
    assert [epoch for epoch, _ in whole] == ["1", "1", "2", "2"] and "cur metric" in log
    assert run(scripts[0], "-o", "Global.checkpoints=out/iter_epoch_1")[1] == whole[2:]
    assert "samples:8" in run(scripts[1], "-o", "Global.checkpoints=out/latest")[0]


CLAS = """
from ppcls.engine.engine import Engine
from ppcls.utils.config import get_config
Engine(get_config("config.yaml"), mode="train").train()
"""


def test_paddleclas_finishes_on_two_ranks_with_a_corrupt_file(clone, reference, tmp_path):
    old, new = "ppcls.data import build_", "asyncreader_paddle.clas import build_"
    folder = clone("paddleclas", old, new, "ppcls/engine/engine.py")
    for path in folder.glob("ppcls/**/*.py"):  # Since Paddle 2.5, a loss has no axis.
        path.write_text(path.read_text().replace(".numpy()[0]", ".item()"))
    path = reference / "configs/paddleclas/ImageNet__MobileNetV1__MobileNetV1.yaml"
    config = yaml.safe_load(path.read_bytes())
    config["Global"] |= {"device": "cpu", "epochs": 1, "seed": 1}
    config["Arch"] = {"name": "MobileNetV1_x0_25", "class_num": 10}
    config["profiler_options"] = None
    for part in config["DataLoader"].values():
        generated.for_clas(part["dataset"], 8)
        part["dataset"]["transform_ops"].insert(-1, {"ResizeImage": {"size": 32}})
        part["sampler"]["batch_size"], part["loader"]["num_workers"] = 2, 1
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    generated.write(part["dataset"]["image_root"] + "/broken.jpg", "no picture")
    replace(tmp_path / part["dataset"]["cls_label_path"], "1.jpg", "broken.jpg")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ends = [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]
    job = {"PADDLE_TRAINERS_NUM": "2", "PADDLE_TRAINER_ENDPOINTS": ",".join(ends)}
    job |= {"PADDLE_DISTRI_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo"}
    places = [{"PADDLE_TRAINER_ID": str(n), "PADDLE_CURRENT_ENDPOINT": ends[n]} for n in (0, 1)]
    logs = finish(*(start([folder], "-c", CLAS, cwd=tmp_path, **job, **at) for at in places))
    assert "".join(logs).count("broken.jpg (sample 1") == 1 and "[Eval][Epoch 1][Avg]" in logs[0]
    assert list(tmp_path.glob("output/*/latest.pdparams"))


VIDEO = """
import signal, numpy, paddle
from paddlevideo.tasks import train_model
from paddlevideo.utils import get_config
for changes in [], ["resume_epoch=1"]:
    numpy.random.seed(1), paddle.seed(1)
    with paddle.utils.unique_name.guard():
        config = get_config("config.yaml", changes, show=False)
        train_model(config, parallel=False, validate=False)
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
"""


def test_paddlevideo_resumes(clone, reference, tmp_path):
    script = "paddlevideo/tasks/train.py"
    folder = clone("paddlevideo", "..loader.builder", "asyncreader_paddle.video", script)
    replace(folder / script, "set_device('gpu')", "set_device('cpu')")
    replace(folder / "paddlevideo/solver/optimizer.py", "getargspec", "getfullargspec")
    for path in folder.glob("paddlevideo/modeling/**/*.py"):  # Other models need Paddle 2.
        path.write_text(re.sub(r"from paddle.*fluid.*", "", path.read_text()))
    path = reference / "uncovered-configs/paddlevideo/recognition__stgcn__stgcn_fsd.yaml"
    config = yaml.safe_load(path.read_bytes())
    config |= {"epochs": 2, "log_interval": 1, "save_interval": 1, "resume_epoch": 0}
    config["DATASET"] |= {"batch_size": 4, "num_workers": 1}
    config["PIPELINE"]["train"]["sample"]["window_size"] = 24
    config["OPTIMIZER"]["learning_rate"] = {"name": "ExponentialDecay", "learning_rate": 0.01}
    config["OPTIMIZER"]["learning_rate"]["gamma"] = 0.9
    generated.for_video(config["DATASET"]["train"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    [log] = finish(start([folder], "-c", VIDEO, cwd=tmp_path))
    losses = re.findall(r"train step.*?loss: ([\d.]+)", log)
    assert len(losses) == 6 and losses[4:] == losses[2:4] != losses[:2]
