import os

import pytest

from asyncreader import ConfigError
from asyncreader.sources import ImageFolder
from tests.sources.test_image_list import touch


def rows(source):
    return [(os.path.relpath(item["path"], source.root), item.get("label")) for item in source]


def test_classes_and_order(tmp_path):
    expected = [
        ("Z/a.PNG", 0),
        ("a/z.jpg", 1),
        ("a/sub/1.JPEG", 1),
        ("c/10.jpg", 3),
        ("c/2.jpg", 3),
    ]
    touch(tmp_path, *dict(expected), "b/notes.txt")
    source = ImageFolder(tmp_path)
    assert rows(source) == expected
    assert source.classes == ["Z", "a", "b", "c"]
    assert source.labels.tolist() == [0, 1, 1, 3, 3]


def test_folders_named_in_digits_are_numbered_as_numbers(tmp_path):
    touch(tmp_path, *(f"train/{number}/a.jpg" for number in range(12)))
    source = ImageFolder(tmp_path / "train")
    assert rows(source) == [(f"{name}/a.jpg", int(name)) for name in sorted(map(str, range(12)))]
    as_text = ImageFolder(tmp_path / "train", classes=sorted(source.classes))
    assert as_text.labels.tolist() == list(range(12))
    touch(tmp_path, *(f"val/{number}/a.jpg" for number in range(11)))
    assert ImageFolder(tmp_path / "val").classes == source.classes[:11]


def test_a_phones_photos_count_once(tmp_path):
    touch(tmp_path, "cat/a.HEIC", "cat/b.HEIC", "cat/b.jpg", "dog/b.heic")
    assert rows(ImageFolder(tmp_path)) == [("cat/a.HEIC", 0), ("cat/b.jpg", 0), ("dog/b.heic", 1)]
    assert len(ImageFolder(tmp_path, extensions=["heic", "jpg"])) == 4


def test_litter_is_neither_a_sample_nor_a_class(tmp_path):
    litter = [".DS_Store", "._x.jpg", "Thumbs.db", ".ipynb_checkpoints/a.jpg", "__MACOSX/a.jpg"]
    touch(tmp_path, "cat/a.jpg", *litter, *(f"cat/{name}" for name in litter))
    source = ImageFolder(tmp_path)
    assert (rows(source), source.classes) == ([("cat/a.jpg", 0)], ["cat"])


def test_links_are_followed_but_loops_are_not(tmp_path):
    touch(tmp_path, "set/cat/a.jpg", "elsewhere/b.jpg")
    links = {
        "set/dog": "elsewhere",
        "set/all": "set",
        "set/cat/up": ".",
        "set/cat/again": "set/cat",
        "set/cat/self": "set/cat/self",
        "set/cat/broken.jpg": "gone",
        "elsewhere/back": "set",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert rows(ImageFolder(tmp_path / "set")) == [
        ("cat/a.jpg", 0),
        ("cat/broken.jpg", 0),
        ("dog/b.jpg", 1),
    ]


def test_flat_folder_has_no_labels(tmp_path):
    undecodable = os.fsdecode(b"\xff.jpg")
    touch(tmp_path, "b.jpg", "a.webp", undecodable, "logs/run.txt")
    source = ImageFolder(tmp_path)
    assert list(source) == [{"path": str(tmp_path / n)} for n in ("a.webp", "b.jpg", undecodable)]
    assert source.classes is None and source.labels is None


def test_options(tmp_path):
    touch(tmp_path, "dog/a.npy", "dog/b.jpg")
    assert rows(ImageFolder(tmp_path, classes=["cat", "dog"], extensions=[".NPY"])) == [
        ("dog/a.npy", 1)
    ]
    with pytest.raises(ConfigError, match="dog is not in `classes`"):
        ImageFolder(tmp_path, classes=["cat"])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "does not exist"),
        (["set"], "is not a folder"),
        (["set/cat/a.txt"], "holds no images"),
        (["set/cat/a.jpg", "set/b.jpg"], "has images both .*'b.jpg'"),
    ],
)
def test_refusals(tmp_path, names, message):
    touch(tmp_path, *names)
    with pytest.raises(ConfigError, match=f"set {message}"):
        ImageFolder(tmp_path / "set")
