import gc
import pickle
import shutil
import sys

import lmdb
import pytest

import asyncreader as ar
from asyncreader import ops, sources
from tests.ocr.inputs import png, write_lmdb


def labels(source):
    return [record["label"] for record in source]


def test_records_are_numbered_from_one_in_the_database(tmp_path):
    source = sources.LMDB(write_lmdb(tmp_path, ["a", "汉 b "]))
    assert labels(source) == labels(source[:]) == ["a", "汉 b "]
    assert source[-1]["data"].read() == png(2)
    assert source.locate(1) == f"{tmp_path / 'data.mdb'}:2"
    assert labels(sources.LMDB(tmp_path / "data.mdb")) == labels(source)


def test_databases_at_any_depth_are_joined_in_sorted_order(tmp_path):
    root = tmp_path / "root"
    for name in ("b/z", "b", "a"):
        write_lmdb(root / name, [name, name.upper()])
    write_lmdb(root / "ab", [])
    (root / "empty").mkdir()
    (root / "link").symlink_to(write_lmdb(tmp_path / "elsewhere", ["x"]))
    assert labels(sources.LMDB(root)) == ["a", "A", "b", "B", "b/z", "B/Z"]


def test_two_sources_share_a_database_and_the_last_closes_it(tmp_path):
    folder = write_lmdb(tmp_path / "db", ["a"])
    (tmp_path / "link").symlink_to(folder)
    first, second = sources.LMDB(folder), sources.LMDB(tmp_path / "link")
    environment = first._databases[0]._environment
    del first
    assert labels(second) == labels(pickle.loads(pickle.dumps(second))) == ["a"]
    del second
    gc.collect()
    with pytest.raises(lmdb.Error, match="closed"):
        environment.stat()
    assert labels(sources.LMDB(write_lmdb(folder, ["b", "c"]))) == ["b", "c"]


def test_opening_writes_nothing(tmp_path):
    (write_lmdb(tmp_path, ["a"]) / "lock.mdb").unlink()
    assert labels(sources.LMDB(tmp_path)) == ["a"]
    assert [path.name for path in tmp_path.iterdir()] == ["data.mdb"]


def test_the_fingerprint_follows_the_labels_and_not_the_place(tmp_path):
    shutil.copytree(write_lmdb(tmp_path / "a", ["x", "y"]), tmp_path / "b")
    write_lmdb(tmp_path / "c", ["x", "z"])
    a, b, c = (sources.LMDB(tmp_path / name).fingerprint() for name in "abc")
    assert a == b != c


def test_a_bad_key_fails_its_sample_alone(tmp_path):
    bad = {"label_000000002": None, "image_000000003": None, "label_000000004": b"\xff"}
    source = sources.LMDB(write_lmdb(tmp_path, list("abcde"), **bad))
    with ar.Reader(source, [ops.Decode()], batch_size=5, workers=0, on_error="skip") as reader:
        [batch] = reader
    assert batch["label"] == ["a", "e"]
    assert batch["image"][:, 0, 0, 0].tolist() == [1, 5]
    assert [(error.path, error.reason) for error in batch.failures] == [
        (f"{tmp_path}/data.mdb:2", "the key label-000000002 is missing"),
        (f"{tmp_path}/data.mdb:3", "the key image-000000003 is missing"),
        (f"{tmp_path}/data.mdb:4", "the value of label-000000004 is not UTF-8 text"),
    ]


@pytest.mark.parametrize(
    ("count", "message"),
    [(None, "num-samples is missing"), (b"-1", "must be digits"), (b"0", "has no samples")],
)
def test_a_bad_count_is_refused(tmp_path, count, message):
    with pytest.raises(ar.ConfigError, match=message):
        sources.LMDB(write_lmdb(tmp_path, ["a"], num_samples=count))


def test_what_is_no_database_is_refused(tmp_path):
    with pytest.raises(ar.ConfigError, match="absent cannot be read"):
        sources.LMDB(tmp_path / "absent")
    with pytest.raises(ar.ConfigError, match=r"no data\.mdb in"):
        sources.LMDB(tmp_path)
    for content in (b"", b"text" * 5000):
        (tmp_path / "data.mdb").write_bytes(content)
        with pytest.raises(ar.ConfigError, match="cannot be opened as LMDB"):
            sources.LMDB(tmp_path)


def test_a_cut_file_is_refused_before_it_can_kill_the_process(tmp_path):
    file = write_lmdb(tmp_path, ["word"] * 200) / "data.mdb"
    file.write_bytes(file.read_bytes()[:-5000])
    with pytest.raises(ar.ConfigError, match=r"cut short|cannot be opened"):
        sources.LMDB(tmp_path)


def test_a_short_file_opens_if_it_lacks_only_pages_that_were_never_used(tmp_path):
    images = [bytes([n]) * (3000 + n * 7919 % 27000) for n in range(100)]
    with lmdb.open(str(tmp_path), map_size=1 << 26) as environment:
        for start in range(0, 100, 20):
            with environment.begin(write=True) as transaction:
                for n in range(start, start + 20):
                    transaction.put(b"image-%09d" % (n + 1), images[n])
                    transaction.put(b"label-%09d" % (n + 1), b"x")
                if start == 80:
                    transaction.put(b"rejected", bytes(200_000))
                    transaction.delete(b"rejected")
                transaction.put(b"num-samples", b"%d" % (start + 20))
        page, pages = environment.stat()["psize"], environment.info()["last_pgno"] + 1
    whole = (tmp_path / "data.mdb").read_bytes()
    assert len(whole) < page * pages
    assert [record["data"].read() for record in sources.LMDB(tmp_path)] == images
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "data.mdb").write_bytes(whole[: -2 * page])
    with pytest.raises(ar.ConfigError, match=r"cut short|cannot be opened"):
        sources.LMDB(tmp_path / "cut")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write_lmdb(tmp_path, ["a"])
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(ar.ConfigError, match="`ocr` extra"):
        sources.LMDB(tmp_path)
