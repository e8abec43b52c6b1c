"""The current dialect."""

import os

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops
from asyncreader_paddle import clas
from tests.clas.configs import SMALL, batches_of, current, rows_of, steps_of, write_list

MULTI_SCALE = {
    "name": "MultiScaleSampler",
    "scales": [16, 8, 27],
    "first_bs": 3,
    "divided_factor": 8,
}
MIXUP = [{"MixupOperator": None}]


def labels_of(config, mode="train"):
    return np.concatenate([batch["label"] for batch in batches_of(ar.from_config(config, mode))])


def test_the_loader_keeps_its_worker_and_counts_epochs(listed, register):
    register("Stamp", lambda: ops.Apply(lambda image: np.full(image.shape, os.getpid())))
    config = current(listed, transform_ops=[*SMALL, {"Stamp": None}])
    config["DataLoader"]["Train"]["sampler"]["shuffle"] = True
    loader = clas.build_dataloader(config["DataLoader"], "Train", "cpu", workers=1)
    assert (len(loader), len(loader.dataset)) == (6, 23)
    processes = set()
    for epoch, batches in enumerate((loader, loader())):
        images, labels = (
            np.concatenate([np.asarray(p) for p in c]) for c in zip(*batches, strict=True)
        )
        assert images.shape == (23, 3, 8, 8)
        assert labels.tolist() == np.random.RandomState(epoch).permutation(23).tolist()
        processes |= set(np.unique(images))
    loader.close()
    assert len(processes) == 1 and os.getpid() not in processes


@pytest.mark.anyio
async def test_async_for(listed):
    loader = clas.build_dataloader(current(listed), "Eval", None)
    assert [int(label) async for _, labels in loader for label in labels] == list(range(23))
    await loader.aclose()


def test_modes(listed):
    section = current(listed)["DataLoader"]["Train"]
    assert len(clas.build_dataloader({"Eval": {"Query": section}}, "Query", None)) == 6
    for mode in ("train", "Test"):
        with pytest.raises(clas.ModeException):
            clas.build_dataloader(current(listed), mode, None)


def test_infer_reads_a_file_or_a_folder(listed):
    for path, rows in ((listed.parent / "3.jpg", [1]), (listed.parent, [5, 3])):
        infer = {"infer_imgs": str(path), "batch_size": 5, "transforms": [*SMALL, "ToCHWImage"]}
        batches = batches_of(
            ar.from_config({**current(listed), "Infer": infer}, "infer", workers=0)
        )
        assert [batch["image"].shape for batch in batches] == [(n, 3, 8, 8) for n in rows]


def test_the_seed_moves_the_draws_and_not_the_order(listed):
    config = current(listed, transform_ops=[SMALL[0], {"RandCropImage": {"size": 8}}])
    one, same, other = (
        batches_of(ar.from_config({**config, "Global": {"seed": seed}}, "train", shuffle=True))[0]
        for seed in (1, 1, 2)
    )
    assert (one["image"] == same["image"]).all() and (one["image"] != other["image"]).any()
    assert one.indices.tolist() == other.indices.tolist() != [0, 1, 2, 3]


def test_bad_images_are_replaced_in_training_and_skipped_in_evaluation(listed):
    (listed.parent / "7.jpg").write_bytes(b"broken")
    assert len(labels_of(current(listed))) == 23
    batches = batches_of(ar.from_config(current(listed), "valid"))
    assert sum(len(batch.indices) for batch in batches) == 21
    origins = [failure.origin for batch in batches for failure in batch.failures]
    assert origins == [f"{listed}:8", f"{listed}:16"]


def test_relabel_ascends_and_later_fields_are_ignored(tmp_path):
    path = write_list(tmp_path, 4, lambda i: f"{[1000, 7, 64, 9][i]};extra", ";")
    assert labels_of(current(path, relabel=True, delimiter=";")).tolist() == [3, 0, 2, 1]


def test_class_names_are_refused(tmp_path):
    with pytest.raises(
        ar.ConfigError, match=r"list\.txt:1: expected a path, a space and an integer"
    ):
        ar.from_config(current(write_list(tmp_path, 2, ["cat", "dog"].__getitem__)), "train")


def test_multi_label(tmp_path):
    path = write_list(tmp_path, 4, ["1,0,-1", '"0,0,1"', "1, 0, 1\r\n", "1,0,1"].__getitem__, "\t")
    expected = np.float32([[1, 0, -1], [0, 0, 1], [1, 0, 1], [1, 0, 1]])
    np.testing.assert_array_equal(
        labels_of(current(path, name="MLClsDataset")), expected, strict=True
    )
    both = labels_of(current(path, name="MultiLabelDataset", label_ratio=True))
    assert (both[:, 0] == expected).all() and (both[:, 1] == (0.75, 0, 0.5)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.jpg\t1,0\n\n1.jpg\t1\n", ":3: 1 labels, but line 1 has 2"),
        ("0.jpg 1,0\n", r":1: the label is missing: expected 2 fields separated by '\\t'"),
        ("0.jpg\t1,x\n", ":1: the labels must be integers"),
        ("0.jpg\t1\t0\t1\n", ":1: the labels are separated by tabs"),
        ("nowhere.jpg\t1,0\n", "is not the root of"),
        ("\n", "lists no images"),
    ],
)
def test_bad_multi_label_lists(listed, text, message):
    listed.write_text(text)
    with pytest.raises(ar.ConfigError, match=message):
        ar.from_config(current(listed, name="MultiLabelDataset"), "train")


def test_op_sampler_leaves_some_batches_unmixed(listed):
    mix = [{"OpSampler": {"MixupOperator": {"prob": "1/2"}, "CutmixOperator": None}}]
    batches = batches_of(
        ar.from_config(current(listed, batch_transform_ops=mix), "train", batch_size=1)
    )
    kinds = {(batch["label"].shape, batch["label"].dtype.name) for batch in batches}
    assert kinds == {((1,), "int64"), ((1, 30), "float32")}


@pytest.mark.parametrize("size", [2, 23])
def test_multi_scale_ranks_share_a_plan_and_see_each_sample_once(tmp_path, size):
    config = current(write_list(tmp_path, size), MULTI_SCALE, name="MultiScaleDataset")
    plans, seen = set(), []
    for rank in range(3):
        reader = ar.from_config(config, "train", rank=rank, world_size=3)
        batches = batches_of(reader, 1)
        plan = tuple(batch["image"].shape for batch in batches)
        assert [len(step.indices) for step in steps_of(reader, 0)] == [shape[0] for shape in plan]
        plans.add(plan)
        seen += [index for batch in batches for index in batch.indices[batch.valid]]
    [plan] = plans
    assert set(plan) <= {(3, 3, 16, 16), (12, 3, 8, 8), (1, 3, 24, 24)}
    assert sorted(seen) == list(range(size))


def test_a_mixed_top_up_is_not_one_row_repeated(listed):
    sampler = {**MULTI_SCALE, "scales": [8], "first_bs": 20, "shuffle": False}
    config = current(listed, sampler, name="MultiScaleDataset", batch_transform_ops=MIXUP)
    _, last = batches_of(ar.from_config(config, "train"))
    assert last.indices.tolist() == [20, 21, 22, *range(17)]
    assert (last["label"][np.arange(20), last.indices] > 0).all()


def test_multi_scale_replaces_only_the_size(listed):
    crop = {"RandCropImage": {"size": 5, "scale": [1, 1], "ratio": [1.2, 1.2], "interpolation": 0}}
    sampler = {**MULTI_SCALE, "is_training": False, "shuffle": False}
    config = current(listed, sampler, name="MultiScaleDataset", transform_ops=[SMALL[0], crop])
    plain = current(
        listed, transform_ops=[SMALL[0], {"RandCropImage": {**crop["RandCropImage"], "size": 16}}]
    )
    ours, expected = (
        batches_of(ar.from_config(c, "train", batch_size=2))[0] for c in (config, plain)
    )
    np.testing.assert_array_equal(ours["image"], expected["image"])


def test_a_sampler_without_a_name_is_not_sharded(listed, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    config = current(listed, {"batch_size": 23, "shuffle": True, "drop_last": False})
    orders = []
    for rank in "01":
        monkeypatch.setenv("PADDLE_TRAINER_ID", rank)
        orders += rows_of(ar.from_config(config, "train"))
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == list(range(23))


def test_the_config_may_name_the_rank(listed):
    sampler = {"name": "DistributedBatchSampler", "batch_size": 20, "num_replicas": 2, "rank": 1}
    [batch] = batches_of(ar.from_config(current(listed, sampler), "valid"))
    assert batch.indices.tolist() == [*range(12, 23), 0] and not batch.valid[-1]


@pytest.mark.parametrize(
    ("sampler", "dataset", "message"),
    [
        (None, {"name": "ImagenetDataset"}, r"Train\.dataset\.name: .* 'ImageNetDataset'"),
        (None, {"name": "VeriWild"}, "VeriWild is not supported"),
        (None, {"delimeter": ","}, "delimeter: unknown key. Did you mean 'delimiter'"),
        (None, {"transform_ops": [*SMALL, {"ToCHWImage": None}]}, "must end in HWC"),
        (None, {"transform_ops": SMALL[1:]}, "Put DecodeImage first"),
        (None, {"transform_ops": [*SMALL, {"NormalizeImage": None}]}, "Set order: hwc"),
        (None, {"name": "MultiScaleDataset"}, "only work together"),
        (MULTI_SCALE, {"name": "MultiScaleDataset", "transform_ops": SMALL[:1]}, "with a size"),
        ({**MULTI_SCALE, "scales": [7]}, {"name": "MultiScaleDataset"}, "below divided_factor"),
        ({"name": "PKSampler"}, {}, "PKSampler is not supported"),
        ({"name": "RASampler", "batch_size": 2}, {}, "multiple of 256"),
        ({"name": "RASampler", "batch_size": 2, "shufle": True}, {}, "Did you mean 'shuffle'"),
        ({"batch_size": 2, "shuffle": True}, {}, r"sampler\.drop_last: is missing"),
        ({"batch_size": 24, "shuffle": True, "drop_last": True}, {}, "leaves no batch"),
    ],
)
def test_mistakes_are_named(listed, sampler, dataset, message):
    with pytest.raises(ar.ConfigError, match=message):
        ar.from_config(current(listed, sampler, **dataset), "train")


def test_a_label_that_cannot_be_mixed_is_found_at_once(listed):
    config = current(listed, batch_transform_ops=MIXUP)
    with pytest.raises(ar.ConfigError, match=r"list\.txt:21: the label 20 is outside 0 to 19"):
        ar.from_config(config, "train", {"Arch.class_num": 20})
