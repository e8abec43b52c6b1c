"""Ordinary mistakes with shards are refused in words that name the cause."""

import io
import tarfile
import zipfile

import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops, sources


def read(source, *transforms):
    with ar.Reader(source, transforms, batch_size=1, workers=0) as reader:
        return list(reader)


@pytest.fixture
def png(tmp_path):
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
    (tmp_path / "a.png").write_bytes(file.getvalue())
    return file.getvalue()


def test_a_member_with_two_dots_is_named_with_the_way_to_take_it(tmp_path, png):
    with tarfile.open(shard := tmp_path / "shard.tar", "w") as archive:
        archive.add(tmp_path / "a.png", "001.input.png")
    with pytest.raises(ar.SampleError, match=r"only \.input\.png\..*data='input\.png'"):
        read(sources.TarShards(shard), ops.Decode())
    assert read(sources.TarShards(shard, data="input.png"))[0]["data"] == [png]


@pytest.mark.parametrize("kind", [sources.JSONLines, sources.TarShards])
def test_a_zip_archive_is_called_one(tmp_path, kind):
    with zipfile.ZipFile(shard := tmp_path / "rows", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.jsonl", '{"n": 1}\n' * 50)
    with pytest.raises(ar.ReaderError, match="is a zip archive"):
        read(kind(shard))


def test_a_file_name_in_the_image_field_is_not_called_decoded(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"image": "a.png"}\n')
    with pytest.raises(ar.SampleError, match='"path"') as raised:
        read(sources.JSONLines(tmp_path / "a.jsonl"), ops.Decode())
    assert "decoded already" not in str(raised.value)


def test_bytes_in_another_field_and_an_undecoded_mask_are_named(png):
    with pytest.raises(ar.SampleError, match="data='jpg'"):
        read([{"jpg": png}], ops.Decode())
    with pytest.raises(ar.SampleError, match="'mask' is still a file's bytes"):
        read([{"data": png, "mask": png}], ops.Decode(), ops.Joint([ops.Resize(4)]))
