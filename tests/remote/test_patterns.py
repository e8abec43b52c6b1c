"""Folders and wildcards mean the same on a disk, in a bucket and on the hub."""

import glob
import os
import random

import pytest

from asyncreader import ConfigError, SampleError
from asyncreader.sources import JSONLines, Storage
from asyncreader.storage.patterns import find_shards, needs_listing, partition_values
from tests.remote.clients import lines, numbers, reach
from tests.remote.tars import zstd

SUFFIXES = (".jsonl", ".json")
CLUTTER = ["_SUCCESS", ".a.jsonl.crc", "._a.jsonl", "_temporary/0/a.jsonl", ".git/a.jsonl"]
CLUTTER += ["a.jsonl.tmp", "x/a.jsonl._COPYING_", "x_$folder$", "__MACOSX/x/a.jsonl"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.fixture(params=["disk", "s3", "hub"])
def find(request, tmp_path):
    """Makes the files, and gives those that a pattern finds."""
    root, storage = f"{tmp_path}/[d]/", None
    if request.param == "s3":
        server = request.getfixturevalue("server")
        root, storage = "s3://bucket/d/", Storage(options=reach("s3", server.url)[1])
    elif request.param == "hub":
        hub, root = request.getfixturevalue("hub"), "hf://datasets/owner/name/"

    def find(pattern, names):
        files = {name: b"" if "_SUCCESS" in name or "empty" in name else b"x" for name in names}
        if request.param == "s3":
            server.files.update({f"bucket/d/{name}": content for name, content in files.items()})
        elif request.param == "hub":
            hub.files["main"] = files
        else:
            write(tmp_path / "[d]", files)
        found = find_shards([(root + pattern).removesuffix("/.")], storage, SUFFIXES)
        return [path.removeprefix(root) for path in found]

    return find


DEEP = ["_id.jsonl", "a.jsonl", "x/b.jsonl", "x/empty.jsonl", "x/y/c.jsonl"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        *((pattern, DEEP) for pattern in ["", ".", "**/*.jsonl", "**.jsonl", "**/", "**/**/*l"]),
        ("**", ["README.md", *DEEP]),
        ("*", ["README.md", *DEEP[:2]]),
        ("x", DEEP[2:]),
        ("*/", DEEP[2:]),
        ("?/**/*.jsonl", DEEP[2:]),
        ("**/y/*", DEEP[4:]),
        ("**/y/", DEEP[4:]),
        ("*/y/c.jsonl", DEEP[4:]),
        ("{x/y,x}/?.jsonl", ["x/y/c.jsonl", "x/b.jsonl"]),
        ("*.tmp", ["a.jsonl.tmp"]),
        ("**/.git/*", [".git/a.jsonl"]),
        ("_temporary", ["_temporary/0/a.jsonl"]),
    ],
)
def test_folders_and_wildcards(find, pattern, expected):
    assert find(pattern, [*DEEP, *CLUTTER, "README.md"]) == expected


@pytest.mark.parametrize("pattern", ["t.json", "*.json", "t*", "**/t.json", "t.json/*", "*/*/*"])
def test_a_table_of_spark_is_a_folder_that_is_named_like_a_file(find, pattern):
    parts = ["t.json/n=1/part-0.json.gz", "t.json/n=2/part-0.json.gz"]
    assert find(pattern, [*parts, "t.json/_SUCCESS", "t.json/n=1/.part-0.json.gz.crc"]) == parts


@pytest.mark.parametrize(
    ("pattern", "names", "message"),
    [
        ("", ["000000_0"], r"no file that ends in .jsonl or .json, only such as 000000_0"),
        ("", ["a.jsonl.gz", "meta.json"], r"meta.json, which may not be a shard.*\*\*/\*.jsonl.gz"),
        ("", ["a.jsonl", "_delta_log/0.json"], "Delta table"),
        ("", ["_SUCCESS"], "No shard is found"),
        ("a**.jsonl", ["a.jsonl"], r"\*\* must begin a name"),
    ],
)
def test_what_is_doubtful_is_refused(find, pattern, names, message):
    with pytest.raises(ConfigError, match=message):
        find(pattern, names)


def test_a_data_sets_description_is_no_shard(find):
    assert find("", ["a.jsonl", "dataset_info.json"]) == ["a.jsonl"]


def test_wildcards_agree_with_glob(tmp_path):
    draw = random.Random(0)
    paths = [[*draw.choices(["a", "b", "ab", ".h"], k=draw.randrange(4)), "f.x"] for _ in range(60)]
    write(tmp_path, {"/".join(path): b"" for path in paths})
    for _ in range(200):
        parts = draw.choices(["**", "*", "a", "a*", "?", "[!a]*", ".h"], k=draw.randrange(4))
        pattern = os.path.join(tmp_path, *parts, "*.x")
        if expected := sorted(set(glob.glob(pattern, recursive=True))):
            assert find_shards([pattern], None) == expected, pattern


def test_links_are_followed_but_not_round_a_circle(tmp_path):
    write(tmp_path, {"data/a.jsonl": lines(0), "elsewhere/b.jsonl": lines(1)})
    (tmp_path / "data" / "more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data" / "again").symlink_to(tmp_path / "data")
    assert numbers(JSONLines(tmp_path / "data")) == [0, 1]


def test_a_folder_that_cannot_be_read_is_not_passed_over(tmp_path, monkeypatch):
    write(tmp_path, {"a.jsonl": b"", "closed/b.jsonl": b""})
    scandir = os.scandir

    def guarded(path):  # Permissions would not stop a test that runs as root.
        if "closed" in os.fspath(path):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="closed/ cannot be read"):
        patch.setattr(os, "scandir", guarded)
        find_shards([str(tmp_path)], None)


def test_named_files_in_a_bucket_need_hardly_a_request_and_no_right_to_list(server):
    storage = Storage(options=reach("s3", server.url)[1])
    server.guard = lambda request: 403
    for ending, requests in [(".jsonl", 0), (".json", 1), ("", 2)]:
        pattern = f"s3://bucket/{{0..99}}{ending}"
        assert len(find_shards([pattern], storage, SUFFIXES)) == 100
        assert len(server.requests) == requests
        assert needs_listing(pattern, SUFFIXES) == bool(requests)


def test_a_key_that_cannot_be_named_fails_the_listing(server):
    server.files.update({"bucket/a.jsonl": b"x", "bucket/x//b.jsonl": b"x"})
    with pytest.raises(ConfigError, match="empty path segment"):
        find_shards(["s3://bucket/**"], Storage(options=reach("s3", server.url)[1]))


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("/runs/lr=1/t/y=2024/city=S%C3%A3o%2FP/p=0.parquet", {"y": "2024", "city": "São/P"}),
        ("s3://b/n=__HIVE_DEFAULT_PARTITION__/e=/p", {"n": None, "e": ""}),
        ("https://h/n%3D1/p?sig=a/b=c/d", {"n": "1"}),
        ("/t/p", {}),
    ],
)
def test_partition_values(path, values):
    assert list(partition_values(path).items()) == list(values.items())


def test_zstandard_as_its_tools_write_it(tmp_path):
    long = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0\0\0\0\0"
    files = {
        "0.jsonl.zst": zstd.compress(lines(0)) + zstd.compress(lines(1)),
        "1.jsonl.zstd": skippable + zstd.compress(lines(2)) + skippable,
        "2.jsonl.zst": long.compress(lines(3)) + long.flush(),
    }
    write(tmp_path, files)
    assert numbers(JSONLines(tmp_path)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("ending", "content"),
    [
        *((ending, b"") for ending in ("gz", "bz2", "xz", "zst")),
        ("zst", zstd.compress(lines(1))[:-1]),
    ],
)
def test_a_compressed_shard_that_is_cut_short_is_named(tmp_path, ending, content):
    write(tmp_path, {"0.jsonl": b"", f"1.jsonl.{ending}": content})
    with pytest.raises(SampleError, match=rf"1\.jsonl\.{ending}"):
        numbers(JSONLines(tmp_path))
