"""Label files, LMDB and extra samples, through a reader."""

import collections
import re

import numpy as np
import pytest

import asyncreader as ar
from tests.ocr.inputs import (
    DECODE,
    batches,
    box,
    column,
    config,
    keep,
    png,
    reader,
    scene_label,
    words,
    write_lmdb,
)


def names(*numbers):
    return [f"w{number}" for number in numbers]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_label_files_as_people_save_them(tmp_path, encoding, newline):
    (tmp_path / "in").mkdir()
    file = words(tmp_path / "in", 2, "../labels.txt")
    lines = ["in/0.png\t 汉 a ", "", "in\\1.png\tb\tignored", f"{tmp_path}/in/0.png\tc"]
    file.write_bytes(newline.join(lines).encode(encoding))
    values = config(tmp_path, encoding="gbk" if encoding == "gbk" else None)
    assert column(batches(values), "label") == [" 汉 a ", "b", "c"]


def test_a_delimiter_and_one_file_as_a_string(tmp_path):
    file = words(tmp_path, 1)
    file.write_text("0.png||a\tb\n")
    chain = [keep("label", "img_path", "filename", "image")]
    [batch] = batches(config(tmp_path, chain, delimiter="||", label_file_list=str(file)))
    path = str(tmp_path / "0.png")
    assert dict(batch) == {
        "label": ["a\tb"],
        "img_path": [path],
        "filename": [path],
        "image": [png()],
    }


def test_bad_lines_are_reported_with_file_line_and_cause(tmp_path):
    file = words(tmp_path, 1)
    (tmp_path / "text.png").write_text("no image")
    file.write_text("0.png\tgood\n\n0.png no tab\nabsent.png\ta\ntext.png\ta\n[1]\ta\n")
    with reader(config(tmp_path), "valid") as opened:
        assert column(opened, "label") == ["good"]
    found = {error.origin or error.path: str(error) for error in opened.failures}
    assert list(found) == [f"{file}:{line}" for line in (3, 4, 5, 6)]
    causes = ["delimiter '\\\\t'", "absent.png.*No such file", "text.png", "list of one or more"]
    for message, cause in zip(found.values(), causes, strict=True):
        assert re.search(cause, message)


def test_evaluation_skips_and_training_replaces(tmp_path):
    words(tmp_path, 8).write_text("".join(f"{n}.png\t{'ab?'[n % 3]}\n" for n in range(8)))
    chain = [DECODE, {"CTCLabelEncode": {"max_text_length": 4}}, keep("label")]
    evaluated, trained = (batches(config(tmp_path, chain), mode) for mode in ("valid", "train"))
    assert [batch.indices.tolist() for batch in evaluated] == [[0, 1, 3], [4, 6, 7]]
    assert [len(batch["label"]) for batch in trained] == [4, 4]
    assert [batch.rejected for batch in evaluated] == [b.rejected for b in trained] == [[2], [5]]


def test_alternatives_are_even_and_follow_from_seed_and_epoch(tmp_path):
    words(tmp_path, 2).write_text('["0.png", "1.png"]\ta\n' * 99 + "[x].png\ta\n")
    (tmp_path / "[x].png").write_bytes(png(9))

    def greys(epoch):
        return [image[0, 0, 0] for image in column(batches(config(tmp_path), epoch=epoch), "image")]

    first = greys(0)
    assert first == greys(0) != greys(1)
    assert first[-1] == 9
    assert 35 < first.count(0) < 65 and first.count(0) + first.count(1) == 99


def test_ratios_are_redrawn_in_training_only(tmp_path):
    files = [str(words(tmp_path, 10)), str(words(tmp_path, 20, "more.txt", 10))]
    values = config(tmp_path, label_file_list=files, ratio_list=[1, 0.25])

    def drawn(mode, epoch):
        return [int(label[1:]) for label in column(batches(values, mode, epoch), "label")]

    first = drawn("train", 0)
    assert first == sorted(set(first)) and first[:10] == list(range(10)) and len(first) == 15
    assert first == drawn("train", 0) != drawn("train", 1)
    assert drawn("valid", 0) == drawn("valid", 1)
    assert len(reader(values)) == 4


def test_a_ratio_above_one_is_one_in_evaluation(tmp_path):
    words(tmp_path, 3)
    assert column(batches(config(tmp_path, ratio_list=2), "valid"), "label") == names(0, 1, 2)


def test_only_training_is_sharded(tmp_path, monkeypatch):
    words(tmp_path, 11)
    values = config(tmp_path, loader={"batch_size_per_card": 2})
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    steps = batches(values)
    assert [batch.indices.tolist() for batch in steps] == [[2, 3], [6, 7], [10, 0]]
    assert steps[-1].valid.tolist() == [True, False]
    assert column(batches(values, "valid"), "label") == names(*range(11))
    assert len(batches(values, drop_last=True, batch_size=4)) == 1


def test_the_order_follows_from_the_seed_and_the_epoch(tmp_path):
    words(tmp_path, 12)

    def order(seed, epoch):
        values = config(tmp_path, loader={"shuffle": True}, shared={"seed": seed})
        return column(batches(values, epoch=epoch), "label")

    assert sorted(order(1, 0)) == sorted(names(*range(12)))
    assert order(2, 0) != order(1, 0) != order(1, 1)
    assert order(None, 0) == order(1024, 0)


def test_training_and_evaluation_read_one_lmdb_together(tmp_path):
    values = config(write_lmdb(tmp_path, ["a", "b"]), name="LMDBDataSet", ratio_list=0.5)
    with reader(values) as training, reader(values, "valid") as evaluation:
        assert column(training, "label") == column(evaluation, "label") == ["a", "b"]


def joining(prob=1, **more):
    join = {"prob": prob, "ext_data_num": 2, "image_shape": [8, 64, 3], **more}
    return [DECODE, {"RecConAug": join}, keep("label")]


def test_extras_are_joined_in_order_with_the_given_chance(tmp_path):
    words(tmp_path, 100)
    chain = [*joining(0.5)[:2], keep("label", "image")]
    found = batches(config(tmp_path, chain, ext_op_transform_idx=1), batch_size=1)
    for index, batch in enumerate(found):
        numbers = [int(part) for part in batch["label"][0].split("w")[1:]]
        assert numbers[0] == index
        assert batch["image"][0, 0, ::16, 0].tolist() == numbers
    counts = collections.Counter(label.count("w") for label in column(found, "label"))
    assert counts.keys() == {1, 3} and 35 < counts[3] < 65


def test_nothing_extra_is_read_for_a_sample_that_will_not_use_it(tmp_path):
    words(tmp_path, 8)
    with reader(config(tmp_path, joining(0))) as opened:
        asked = []
        parse = opened.source._parse
        opened.source._parse = lambda line: asked.append(line) or parse(line)
        assert column(opened, "label") == names(*range(8))
    assert len(asked) == 8


def test_extras_come_from_what_the_ratios_keep(tmp_path):
    files = [str(words(tmp_path, 9)), str(words(tmp_path, 50, "more.txt", 10))]
    labels = column(
        batches(config(tmp_path, joining(), label_file_list=files, ratio_list=[1, 0])), "label"
    )
    assert len(labels) == 9 and all(re.fullmatch(r"(w\d){3}", label) for label in labels)


def test_a_bad_extra_is_redrawn_and_not_blamed_on_the_sample(tmp_path):
    (tmp_path / "text.png").write_text("no image")
    words(tmp_path, 1).write_text("0.png\ta\n" * 6 + "no tab\nabsent.png\tx\ntext.png\tx\n")
    with reader(config(tmp_path, joining()), "valid") as opened:
        assert column(opened, "label") == ["aaa"] * 6
    assert [error.index for error in opened.failures] == [6, 7, 8]


def test_extras_from_lmdb_and_a_chain_without_keep_keys(tmp_path):
    [batch] = batches(config(write_lmdb(tmp_path, ["a", "a"]), joining()[:2], name="LMDBDataSet"))
    assert batch["label"] == ["aaa", "aaa"] and "ext_data" not in batch


def test_your_own_operator_gets_a_list_of_extras(tmp_path, monkeypatch):
    class Count:
        ext_data_num = 3

        def __call__(self, sample, ctx):
            return {"shapes": np.array([extra["image"].shape for extra in sample["ext_data"][:]])}

    monkeypatch.setattr("asyncreader.config._operators._registered", {})
    ar.register_operator("Count", Count)
    words(tmp_path, 2)
    [batch] = batches(config(tmp_path, [DECODE, {"Count": None}], ext_op_transform_idx=1))
    assert batch["shapes"].tolist() == [[[8, 16, 3]] * 3] * 2


@pytest.mark.parametrize(("more_points", "pasted"), [([], 1), ([[2, 5]], 0)])
def test_copy_paste_takes_quadrilaterals_and_gives_up_without_any(tmp_path, more_points, pasted):
    (tmp_path / "0.png").write_bytes(png(7, 100, 100))
    (tmp_path / "labels.txt").write_text("0.png\t" + scene_label(box(2, 2, 22, 10) + more_points))
    chain = [DECODE, {"DetLabelEncode": None}, {"CopyPaste": None}, keep("texts")]
    assert column(batches(config(tmp_path, chain)), "texts") == [["word"] * (1 + pasted)]


def test_batches_are_the_same_in_workers_and_after_resuming(tmp_path):
    words(tmp_path, 24)
    chain = [*joining(0.5)[:2], {"RecAug": None}, keep("image", "label", "valid_ratio")]
    sampler = {"scales": [[64, 16], [64, 32]], "first_bs": 6, "fix_bs": False}
    values = config(tmp_path, chain, name="MultiScaleDataSet", sampler=sampler, ratio_list=0.9)
    expected = batches(values, epoch=1)
    assert {batch["image"].shape[1:] for batch in expected} == {(3, 16, 64), (3, 32, 64)}
    with reader(values) as first:
        found = [next(first.epoch(1))]
        state = first.state_dict()
    with reader(values, workers=2) as second:
        second.load_state_dict(state)
        found += second
    for one, other in zip(found, expected, strict=True):
        assert one["label"] == other["label"]
        assert np.array_equal(one["image"], other["image"])


def test_a_cache_changes_nothing(tmp_path):
    (tmp_path / "0.png").write_bytes(png(7, 64, 64))
    polygons = [box(2, 2, 22, 12), box(30, 30, 90, 50)] * 20
    (tmp_path / "labels.txt").write_text(f"0.png\t{scene_label(*polygons)}\n" * 4)
    chain = [DECODE, *({name: None} for name in ("DetLabelEncode", "IaaAugment"))]
    chain += [{"EastRandomCropData": {"size": [64, 64]}}, {"MakeShrinkMap": None}]
    values = config(tmp_path, [*chain, keep("image", "shrink_map")])
    with reader(values, cache="8MB") as cached:
        for epoch in range(3):
            [one], [other] = cached.epoch(epoch), batches(values, epoch=epoch)
            assert all(np.array_equal(one[key], other[key]) for key in other)


def test_unequal_shapes_raise_in_the_consumer(tmp_path):
    words(tmp_path, 2)
    (tmp_path / "1.png").write_bytes(png(0, 30, 30))
    with pytest.raises(ar.ReaderError, match="cannot be stacked"):
        batches(config(tmp_path))


def test_under_another_launcher_training_must_be_told_of_ranks(tmp_path, monkeypatch):
    words(tmp_path, 4)
    values = config(tmp_path, loader={"batch_size_per_card": 2})
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ar.ConfigError, match=r"shard=True.*shard=False"):
        batches(values)
    assert [len(batches(values, shard=shard)) for shard in (True, False)] == [1, 2]
    assert column(batches(values, "valid"), "label") == names(*range(4))
