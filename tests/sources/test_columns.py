import os

import numpy as np
import pytest

from asyncreader.sources import ImageFolder, ImageList
from asyncreader_paddle.clas._sources import LooseImages, Relabelled
from tests.sources.test_image_list import parse, touch


def assert_equals_indexing(source):
    for indices in ([], [0], [2, 0, 2, 1, -1]):
        paths, columns = source.gather_columns(np.array(indices, np.int64))
        records = [source[index] for index in indices]
        assert paths == [os.fsencode(record.pop("path")) for record in records]
        assert all(type(path) is bytes for path in paths)
        assert ["path", *columns] == list(source[0])
        for name, column in columns.items():
            assert column.dtype == np.int64
            assert column.tolist() == [record[name] for record in records]


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 7\n猫/b c.jpg -1\nd.png 3\n",
        "a.jpg\nb.jpg\nc.jpg\n",
        "/other/a.jpg dog\nb:c.jpg cat\n/d.jpg dog\n",
    ],
)
def test_a_lists_columns_equal_its_records(tmp_path, text):
    assert_equals_indexing(parse(tmp_path, text))


def test_a_folders_columns_equal_its_records(tmp_path):
    touch(tmp_path, "é/cat/a.jpg", "é/cat/" + os.fsdecode(b"\xff.jpg"), "é/dog/图.png")
    assert_equals_indexing(ImageFolder(tmp_path / "é"))


def test_paddleclas_columns_equal_its_records(tmp_path):
    assert_equals_indexing(Relabelled(parse(tmp_path, "a.jpg 70\nb.jpg 5\nc.jpg 9\n")))
    for name in "ab图":
        (tmp_path / name).write_bytes(b"\xff\xd8\xff")
    assert_equals_indexing(LooseImages(str(tmp_path)))


def test_urls_and_subclasses_are_left_to_indexing(tmp_path):
    class Own(ImageList):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "weight": 2}

    both = np.arange(2)
    mixed = parse(tmp_path, "a.jpg 1\ns3://bucket/b.jpg 2\n")
    assert mixed.gather_columns(both) is None and Relabelled(mixed).gather_columns(both) is None
    assert ImageList(mixed.path, "s3://bucket").gather_columns(both[:1]) is None
    assert Own(mixed.path, check_root=False).gather_columns(both[:1]) is None
