"""What the training scripts take for granted. tests/conformance/upstream runs the real ones."""

import functools
import http.server
import logging
import signal
import threading

import numpy as np
import pytest

from asyncreader_paddle import clas, ocr, video
from tests.clas.configs import SMALL, current, write_list
from tests.ocr import inputs
from tests.video.clips import write_folder


def video_loader(folder, size, **options):
    (folder / "clips.txt").write_text("".join(f"c{n} 1 {n}\n" for n in range(size)))
    entry = {"format": "FrameDataset", "data_prefix": folder, "file_path": folder / "clips.txt"}
    chain = {
        "decode": {"name": "FrameDecoder"},
        "sample": {"name": "Sampler", "num_seg": 1, "seg_len": 1},
        "transform": [{"RandomCrop": {"target_size": 8}}, {"Image2Array": None}],
    }
    dataset = video.build_dataset((entry | {"suffix": "img_{:05}.png"}, chain))
    return video.build_dataloader(dataset, num_workers=0, places=None, **options)


def contents(loader):
    return [[np.asarray(field).tobytes() for field in batch] for batch in loader]


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("project", ["clas", "video"])
def test_evaluating_ranks_get_equal_rows(project, rows, tmp_path, monkeypatch):
    sampler = {"name": "DistributedBatchSampler", "batch_size": rows}
    config = current(write_list(tmp_path, 7), sampler)
    (tmp_path / "1.jpg").write_text("no picture")
    for number in (0, 2, 3, 4, 5, 6):
        write_folder(tmp_path / f"c{number}", 1)
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    sizes, counted, failed = [], [], []
    for rank in "01":
        monkeypatch.setenv("PADDLE_TRAINER_ID", rank)
        if project == "clas":
            loader = clas.build_dataloader(config, "Eval")
        else:
            loader = video_loader(tmp_path, 7, batch_size=rows, shuffle=False, drop_last=False)
        steps = [(np.ravel(labels), loader.batch.valid) for _, labels in loader]
        sizes.append([len(labels) for labels, _ in steps])
        counted += [label for labels, valid in steps for label in labels[valid]]
        failed += [error.index for error in loader.reader.failures]
    assert sizes[0] == sizes[1] and sum(sizes[0]) == 4
    assert sorted(counted) == [0, 2, 3, 4, 5, 6] and set(failed) == {1}


def test_a_rank_whose_only_image_is_bad_takes_its_step(tmp_path):
    config = current(write_list(tmp_path, 2))
    (tmp_path / "1.jpg").write_text("no picture")
    loader = clas.build_dataloader(config, "Eval", rank=1, world_size=2)
    assert [(len(labels), loader.batch.valid.tolist()) for _, labels in loader] == [(1, [False])]


def test_a_resumed_video_run_goes_on_exactly(tmp_path):
    def train(resume_epoch):
        np.random.seed(0)
        loader, passes = video_loader(tmp_path, 6, batch_size=2), []
        for epoch in range(3):
            if epoch >= resume_epoch:
                passes += [contents(loader), contents(loader)]  # The second is for precise BN.
        return passes

    for number in range(6):
        write_folder(tmp_path / f"c{number}", 1)
    whole = train(0)
    assert train(1) == whole[2:] and len(set(map(str, whole))) == 6


def test_a_clas_loader_starts_at_the_trainers_epoch(tmp_path):
    def train_epoch(loader, epoch_id, print_batch_step=10):
        return contents(loader)

    sampler = {"name": "DistributedBatchSampler", "batch_size": 4, "shuffle": True}
    crop = [SMALL[0], {"RandCropImage": {"size": 8}}]
    config = current(write_list(tmp_path, 8), sampler, transform_ops=crop)
    whole, resumed = (clas.build_dataloader(config, "Train", seed=1) for _ in range(2))
    epochs = [train_epoch(whole, epoch) for epoch in (1, 2, 3)]
    assert [train_epoch(resumed, epoch) for epoch in (2, 3)] == epochs[1:] != epochs[:2]


def ocr_epochs(config, epochs):
    """As PaddleOCR 3.7 drives it."""
    loader, seen = ocr.build_dataloader(config, "Train", None, None), []
    for epoch in epochs:
        if loader.dataset.need_reset:
            loader.dataset.reset_data_lines(seed=epoch, epoch=epoch)
            loader.batch_sampler.set_epoch(0)
        seen.append(list(loader))
    return seen


def test_a_resumed_ocr_run_goes_on_exactly(tmp_path):
    inputs.words(tmp_path, 12)
    config = inputs.config(tmp_path, loader={"shuffle": True})
    whole, resumed = (list(map(contents, ocr_epochs(config, e))) for e in ([1, 2, 3], [2, 3]))
    assert resumed == whole[1:] != whole[:2]


@pytest.mark.parametrize(("ratio", "grows"), [(1, False), (0.5, True)])
def test_total_epoch_grows_the_text_regions_where_lines_are_redrawn(tmp_path, ratio, grows):
    (tmp_path / "a.png").write_bytes(inputs.png(0, 64, 64))
    line = f"a.png\t{inputs.scene_label(inputs.box(2, 2, 60, 60))}\n"
    (tmp_path / "labels.txt").write_text(line * 2)
    steps = [{"DetLabelEncode": None}, {"MakeShrinkMap": {"total_epoch": 4}}]
    chain = [inputs.DECODE, *steps, inputs.keep("shrink_map")]
    epochs = ocr_epochs(inputs.config(tmp_path, chain, ratio_list=[ratio]), [1, 4])
    early, late = (np.asarray(batch[0])[0].sum() for [batch] in epochs)
    assert (late > early) if grows else (late == early)


def test_label_files_may_hold_urls(tmp_path):
    inputs.words(tmp_path, 2)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/1.png"
        (tmp_path / "labels.txt").write_text(f'{url}\tfar\n0.png\tnear\n["{url}"]\tlisted\n')
        [batch] = inputs.batches(inputs.config(tmp_path), "valid", on_error="raise")
        server.shutdown()
    assert batch["image"][:, 0, 0, 0].tolist() == [1, 0, 1]


def test_a_lost_sample_shows_once_beside_a_root_handler(tmp_path, caplog):
    trainer, lines = logging.Logger("trainer"), []
    trainer.addFilter(lambda record: lines.append(record.getMessage()))
    inputs.words(tmp_path, 4)
    (tmp_path / "2.png").write_text("no picture")
    list(ocr.build_dataloader(inputs.config(tmp_path), "Eval", None, trainer))
    assert sum("2.png" in line for line in lines) == 1 and "2.png" not in caplog.text


@pytest.mark.parametrize("module", ["paddlevideo.loader.builder", "mine"])
def test_only_upstreams_group_handler_is_removed(tmp_path, module):
    def term_mp(number, frame):
        pass

    term_mp.__module__, before = module, signal.signal(signal.SIGTERM, term_mp)
    try:
        video_loader(tmp_path, 2, batch_size=1)
        assert (signal.getsignal(signal.SIGTERM) is term_mp) == (module == "mine")
    finally:
        signal.signal(signal.SIGTERM, before)
