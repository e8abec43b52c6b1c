"""What a pass leaves out is in the log."""

import logging
import os

import pytest

import asyncreader as ar
from asyncreader import ops, sources

from .support import epoch_of, records


def test_the_first_losses_are_logged_by_name_and_then_the_count(pool, photos, tmp_path, caplog):
    listed = tmp_path / "list.txt"
    listed.write_text(photos.read_text() + "".join(f"gone{n}.jpg 0\n" for n in range(7)))

    def picky(sample, ctx):
        return ctx.reject("its label is 4") if sample["label"] == 4 else sample

    source = sources.ImageList(listed, root=photos.parent)
    epoch_of(
        ar.Reader(
            source, [picky, ops.Decode(), ops.Resize(8)], batch_size=4, on_error="skip", pool=pool
        )
    )
    lines = [record.getMessage() for record in caplog.records]
    assert {(record.name, record.levelno) for record in caplog.records} == {
        ("asyncreader.samples", logging.WARNING)
    }
    assert lines[0] == (
        f"Left out {photos.parent}/4.jpg (sample 4, {listed}:5): a transform rejected it: "
        "its label is 4."
    )
    assert f"gone0.jpg (sample 24, {listed}:25): cannot be read: No such file" in lines[4]
    assert lines[9:] == [
        "In this pass, of 31 samples, 7 failed and 4 were rejected (4 × its label is 4)."
    ]


def test_a_pass_that_is_left_early_gives_its_count_too(pool, caplog):
    with ar.Reader(
        records(10**5), lambda s, ctx: s if s["n"] else None, batch_size=4, pool=pool
    ) as reader:
        next(iter(reader))
    assert "0 failed and 1 were rejected (1 × no reason given)" in caplog.text


@pytest.mark.parametrize("wrap", [list, iter])
@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda s, ctx: ctx.reject("too long"), "3 × too long"),
        (lambda s, ctx: 1 / 0, "ZeroDivision"),
    ],
)
def test_losing_everything_is_an_error(pool, wrap, transform, words):
    with pytest.raises(ar.ReaderError, match=f"No sample is left.*{words}"):
        epoch_of(ar.Reader(wrap(records(3)), transform, batch_size=2, on_error="skip", pool=pool))


def test_a_name_that_is_not_utf8_reaches_a_log_file(pool, photos, tmp_path):
    handler = logging.FileHandler(tmp_path / "log", encoding="utf-8")
    logging.getLogger("asyncreader").addHandler(handler)
    try:
        source = [{"path": str(photos)}, {"path": os.fsdecode(b"caf\xe9.jpg")}]
        epoch_of(ar.Reader(source, batch_size=2, on_error="skip", pool=pool))
    finally:
        logging.getLogger("asyncreader").removeHandler(handler)
        handler.close()
    assert "Left out caf\\udce9.jpg (sample 1)" in (tmp_path / "log").read_text("utf-8")


def test_a_pass_of_damaged_records_does_not_blame_the_root(pool, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"label": 1; "text": "a"}\n{"label": 2}\n')
    rows = sources.JSONLines(tmp_path / "rows.jsonl")
    reader = ar.Reader(rows, batch_size=2, epoch_size=1, on_error="skip", pool=pool)
    with reader, pytest.raises(ar.ReaderError, match=r"No sample is left.*jsonl:1.*is not JSON"):
        list(reader)


def test_a_pass_of_missing_files_asks_about_the_root(pool, tmp_path):
    gone = [{"path": str(tmp_path / f"{number}.jpg")} for number in range(3)]
    reader = ar.Reader(gone, ops.Decode(), batch_size=2, on_error="skip", pool=pool)
    with reader, pytest.raises(ar.ReaderError, match=r"first 3 samples .* Is the root right\?"):
        list(reader)
