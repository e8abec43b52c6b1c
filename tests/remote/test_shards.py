import gzip
import subprocess
import tarfile
import tracemalloc

import psutil
import pytest

from asyncreader import ConfigError, SampleError
from asyncreader.sources import Storage, TarShards
from tests.remote.tars import labels_of, pack, payload, shard


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shard.tar"


def until_error(shards):
    """The records before the error, and the error."""
    records = []
    with pytest.raises(SampleError) as caught:
        records.extend(shards)
    return records, caught.value


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("squeeze", [bytes, gzip.compress])
def test_members_become_records(path, format, squeeze):
    key = "v1.0/" + "é" * 120
    folder = tarfile.TarInfo("./v1.0")
    folder.type = tarfile.DIRTYPE
    members = [folder, ("README", b"?"), (f"./{key}.cls", b"\xef\xbb\xbf7\r\n")]
    members += [("./v1.0/._mac.jpg", b"?"), (f"./{key}.JPG", b"image"), (f"{key}.seg.png", b"m")]
    members += [(f"{key}.json", b'{"a": [1]}'), (f"{key}.txt", "café".encode()), ("b.png", b"")]
    path.write_bytes(squeeze(pack(members, format)))
    first = {"data": b"image", "label": 7, "seg.png": b"m", "json": {"a": [1]}, "txt": "café"}
    assert list(TarShards(path)) == [
        {"path": f"{path}/{key}", **first},
        {"path": f"{path}/b", "data": b""},
    ]


def test_an_archive_made_by_tar_is_read(tmp_path):
    for name, content in {"a.jpg": b"A", "a.cls": b"1\n", "b.jpg": b"B", "b.cls": b"2\n"}.items():
        (tmp_path / name).write_bytes(content)
    subprocess.run("tar czf s.tgz a.jpg a.cls b.jpg b.cls", shell=True, cwd=tmp_path, check=True)
    records = TarShards(tmp_path / "s.tgz")
    assert [(record["data"], record["label"]) for record in records] == [(b"A", 1), (b"B", 2)]


def test_data_chooses_the_member(path):
    path.write_bytes(pack([("a.jpg", b"J"), ("a.mp4", b"M")]))
    where = {"path": f"{path}/a", "jpg": b"J"}
    assert list(TarShards(path, data=".MP4")) == [{**where, "data": b"M"}]
    assert list(TarShards(path, data=())) == [{**where, "mp4": b"M", "data": None}]


def link(name):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = tarfile.LNKTYPE, "a.jpg"
    return info


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([("b.cls", b"cat"), ("b.jpg", b"")], ".cls member is not a whole number"),
        ([("b.jpg", b""), ("b.json", b"{")], ".json member is not JSON"),
        ([("b.jpg", b""), ("b.txt", b"\xe9")], ".txt member is not UTF-8"),
        ([("b.jpg", b""), ("b.jpg", b"")], "two .jpg members"),
        ([("b.cls", b"1")], "no member ending in .jpg"),
        ([link("b.jpg")], "is a link"),
        ([("b.jpg", bytes(5001))], "5,001 bytes, and max_member_bytes is 5,000"),
    ],
)
def test_a_bad_sample_fails_alone(path, members, reason):
    path.write_bytes(pack([("a.jpg", b"A"), *members, ("c.jpg", bytes(5000))]))
    before, bad, after = TarShards(path, max_member_bytes=5000)
    assert (before["data"], bad["path"], after["data"]) == (b"A", f"{path}/b", bytes(5000))
    with pytest.raises(SampleError, match=reason):
        bad["data"].read()


@pytest.mark.parametrize("zipped", [False, True])
def test_no_cut_ends_a_shard_in_silence(path, zipped):
    whole = gzip.compress(shard(range(3))) if zipped else shard(range(3))
    end = len(whole) if zipped else 3 * 2560 + 512  # What follows is padding.
    for size in {*range(0, end, 64), *range(2, end, 101), *range(end - 9, end)}:
        path.write_bytes(whole[:size])
        records, error = until_error(TarShards(path))
        assert str(error).startswith(f"{path}: the shard is cut short")
        assert [(r["label"], r["data"]) for r in records] == [
            (label, payload(label)) for label in range(len(records))
        ]


def flip(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


WHOLE = shard(range(3))
ZIPPED = gzip.compress(WHOLE)
DAMAGED = {
    "header, then cut": (flip(WHOLE, 2560)[:3500], "cut short"),
    "hole": (WHOLE[:2560] + bytes(2560) + WHOLE[5120:], "more after the end marker"),
    "joined": (WHOLE + WHOLE, "more after the end marker"),
    "unfinished": (WHOLE[:2560] + bytes(2 << 20), "unfinished download"),
    "checksum": (flip(ZIPPED, len(ZIPPED) - 6), "CRC check failed"),
    "deflate": (flip(ZIPPED, 12), "corrupt"),
    "page": (b"<html>" * 200, "not a tar archive"),
    "long name": (pack([("a" * (2 << 20), b"")]), "headers claim more than"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_damage_is_named(path, kind):
    content, reason = DAMAGED[kind]
    path.write_bytes(content)
    error = until_error(TarShards(path))[1]
    assert (error.path, error.stage) == (str(path), "read")
    assert reason in error.reason


def test_a_shard_that_has_gone_is_named(path):
    path.write_bytes(WHOLE)
    shards = TarShards(path)
    path.unlink()
    assert str(until_error(shards)[1]) == f"{path}: cannot be read: No such file or directory"


def test_closing_a_pass_closes_its_file(path):
    path.write_bytes(shard(range(200)))
    records = iter(TarShards(path))
    next(records)
    assert str(path) in [file.path for file in psutil.Process().open_files()]
    records.close()
    assert str(path) not in [file.path for file in psutil.Process().open_files()]


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        (tmp_path / f"s-{number:02}.tar").write_bytes(shard([number]))
    return tmp_path


@pytest.mark.parametrize(
    ("patterns", "labels"),
    [
        (["s-{08..11}.tar"], [8, 9, 10, 11]),
        (["s-{1,0}{0..1}.tar"], [10, 11, 0, 1]),
        (
            ["s-{11..09}.tar", "s-{00..04..2}.tar", "s-{0{1,3},11}.tar"],
            [11, 10, 9, 0, 2, 4, 1, 3, 11],
        ),
        (["*.tar"], list(range(12))),
        (["s-1?.tar", "s-03.tar"], [10, 11, 3]),
    ],
)
def test_patterns(folder, patterns, labels):
    assert labels_of(TarShards([folder / pattern for pattern in patterns])) == labels


def test_a_backslash_escapes_nothing(tmp_path):
    (tmp_path / "a\\1.tar").write_bytes(WHOLE)
    assert labels_of(TarShards(tmp_path / "a\\{1..1}.tar")) == [0, 1, 2]


def test_a_file_whose_name_looks_like_a_pattern_is_found(tmp_path):
    (tmp_path / "[a]{1,2}.tar").write_bytes(WHOLE)
    assert labels_of(TarShards(tmp_path / "[a]{1,2}.tar")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("s-{10..12}.tar", {}, r"No shard is found at .*s-12\.tar"),
        ("*.tgz", {}, "No shard is found"),
        ("s-{0..99999999999}.tar", {}, "names more than 1,000,000 shards"),
        ("{0..999}{0..999}{a,b}.tar", {}, "names more than 1,000,000 shards"),
        ("{" * 99 + "a,b" + "}" * 99, {}, "pairs of braces"),
        ("{" + "0" * 999 + "..99999}", {}, "20 digits"),
    ],
)
def test_mistakes_are_found_at_once(folder, pattern, options, message):
    with pytest.raises(ConfigError, match=message):
        TarShards(folder / pattern, **options)


def test_shard_order_follows_from_the_epoch_and_the_seed(folder):
    shards = TarShards(folder / "*.tar", shuffle=True)
    orders = [labels_of(shards.at_epoch(*key)) for key in [(0, 0), (1, 0), (0, 1), (0, 0)]]
    assert orders[0] == orders[3]
    assert len(set(map(tuple, orders))) == 3
    assert all(sorted(order) == list(range(12)) for order in orders)


BIG = 100_000


@pytest.mark.parametrize("squeeze", [bytes, lambda content: gzip.compress(content, 1)])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_goes_on_where_it_was_dropped(server, squeeze, ranges):
    server.ranges = ranges
    server.files["s.tar"] = squeeze(shard(range(30), BIG))
    server.faults["s.tar"] = [503, "cut", "reset", "cut"]
    records = list(TarShards(f"{server.url}/s.tar"))
    assert [record["data"] for record in records] == [payload(n, BIG) for n in range(30)]
    assert server.requests[-1][1]["Range"] is not None


def test_progress_renews_the_retries(server):
    server.files["s.tar"] = shard(range(100), BIG)
    server.faults["s.tar"] = ["cut"] * 3
    shards = TarShards(f"{server.url}/s.tar", storage=Storage(retries=1))
    assert labels_of(shards) == list(range(100))


def test_remote_records_and_errors_name_the_shard_without_secrets(server):
    server.files["s-0.tar"] = WHOLE
    pattern = server.url.replace("//", "//me:secret@") + "/s-{0..1}.tar?token=secret"
    records, error = until_error(TarShards(pattern))
    assert [record["path"] for record in records] == [f"{server.url}/s-0.tar/{n}" for n in range(3)]
    assert str(error) == f"{server.url}/s-1.tar: cannot be read: HTTP 404 Not Found"
    assert error.__context__ is None


def test_records_come_before_the_download_ends_and_closing_hangs_up(server):
    server.files["s.tar"] = shard(range(20), BIG)
    server.faults["s.tar"] = ["stall"]
    records = iter(TarShards(f"{server.url}/s.tar"))
    assert next(records)["label"] == 0
    records.close()
    assert server.hung_up.acquire(timeout=10)
    assert len(server.requests) == 1


def test_http_cannot_be_globbed(server):
    with pytest.raises(ConfigError, match="cannot be listed"):
        TarShards(f"{server.url}/*.tar")


def test_memory_does_not_grow_with_the_shard(path):
    path.write_bytes(shard(range(2000)))
    tracemalloc.start()
    try:
        sizes = [
            tracemalloc.get_traced_memory()[0] for r in TarShards(path) if r["label"] % 500 == 9
        ]
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[0] < 100_000
