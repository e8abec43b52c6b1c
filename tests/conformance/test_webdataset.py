"""Shards give the samples that the webdataset package finds in them."""

import io
import json
import subprocess
import tarfile

import pytest

from asyncreader.sources import TarShards
from tests.remote.tars import pack, payload

webdataset = pytest.importorskip("webdataset")

FIELDS = {"cls": "label", "path": ".path", "data": ".data"}
PARSERS = {"cls": int, "json": json.loads, "txt": bytes.decode}


def theirs(pattern):
    """The package's samples, in the form of our records."""
    for sample in webdataset.WebDataset(str(pattern), shardshuffle=False):
        record = {"path": f"{sample['__url__']}/{sample['__key__'].removeprefix('./')}"}
        for name, value in sample.items():
            if not name.startswith("__"):
                record[FIELDS.get(name, name)] = PARSERS.get(name, bytes)(value)
        yield record | {"data": None}


def assert_same(pattern, count):
    ours = list(TarShards(pattern, data=()))
    assert ours == list(theirs(pattern))
    assert len(ours) == count


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_what_the_package_writes(tmp_path, suffix):
    with webdataset.ShardWriter(f"{tmp_path}/s-%03d.{suffix}", maxcount=4, verbose=0) as writer:
        for n in range(10):
            fields = {"jpg": payload(n), "cls": n, "json": {"n": [n]}, "txt": "café", "m.png": b"m"}
            writer.write({"__key__": f"v1.0/{'é' * 20 * n}{n}", **fields})
    assert_same(f"{tmp_path}/s-{{000..002}}.{suffix}", 10)
    assert_same(f"{tmp_path}/s-{{002..001}}.{suffix}", 6)
    assert_same(f"{tmp_path}/s-{{00{{0,2}},001}}.{suffix}", 10)
    images = TarShards(f"{tmp_path}/*.{suffix}")
    assert [(r["data"], r["label"]) for r in images] == [(payload(n), n) for n in range(10)]


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["0.jpg", "0.label", "0.path", "0.data"], 1),
        (["__meta__/info.json", "__index__", "0.jpg", "a/__b__/1.jpg", "__c__.jpg"], 3),
        (["README", "0.jpg", "LICENSE", "0.cls", "a.b/c", "a.b/c.jpg"], 2),
        (["0.JPG", "0.Seg.PNG", "0.txt.gz", "1.flac", "2.npy", "2.json"], 3),
        (["0.jpg", "1.jpg", "0.cls", "1.cls"], 4),
        (["./0.jpg", "./0.cls", "/1.jpg", "../2.jpg", "a b/ 3.jpg"], 4),
        (["0.jpg", "1..jpg"], 2),
        (["._0.jpg", "0.jpg", ".DS_Store"], 1),
    ],
    ids=range(8),
)
def test_names(tmp_path, names, count):
    (tmp_path / "s.tar").write_bytes(pack((name, b"%d" % n) for n, name in enumerate(names)))
    assert_same(tmp_path / "s.tar", count)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_compressions_and_a_global_header(tmp_path, mode):
    with tarfile.open(tmp_path / "s.tar", mode, pax_headers={"comment": "as git has"}) as archive:
        member = tarfile.TarInfo("0.jpg")
        member.size = 700
        archive.addfile(member, io.BytesIO(payload(0)))
    assert_same(tmp_path / "s.tar", 1)


@pytest.mark.parametrize(
    "flags",
    ["-H v7", "-H ustar", "-H oldgnu -S", "-H gnu -S -V label", "-H posix -S", "-b 1", "-b 2048"],
)
def test_what_tar_writes(tmp_path, flags):
    folder = tmp_path / "files" / "cats"
    folder.mkdir(parents=True)
    for n in range(3):
        (folder / f"{n}.cls").write_text(f"{n}\n")
        with open(folder / f"{n}.jpg", "wb") as file:
            file.seek(100_000 * n)
            file.write(payload(n))
    subprocess.run(f"tar cf s.tar --sort=name {flags} -C files .".split(), cwd=tmp_path, check=True)
    assert_same(tmp_path / "s.tar", 3)
