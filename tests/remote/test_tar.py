"""Kinds of archive, limits, and records that fail alone."""

import bz2
import gzip
import io
import json
import lzma
import random
import subprocess
import tarfile

import pytest

import asyncreader as ar
from asyncreader.sources import TarShards
from asyncreader.sources.shards import tar_records
from tests.remote.tars import pack, payload, shard, zstd

PACKERS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress}
PACKERS["lzma"] = lambda content: lzma.compress(content, lzma.FORMAT_ALONE)
PACKERS["zstd"] = zstd.compress
FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]


@pytest.fixture
def opened(tmp_path):
    def opened(content, **options):
        (tmp_path / "s.tar").write_bytes(content)
        return TarShards(tmp_path / "s.tar", **options)

    return opened


def outcomes(records):
    """Each record's bytes, or why it fails."""
    return [getattr(record["data"], "reason", record["data"]) for record in records]


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def extended(content, kind=tarfile.XHDTYPE):
    return header("x", len(content), kind) + content + bytes(-len(content) % 512)


def spoil(content, position):
    return content[:position] + b"?" + content[position + 1 :]


@pytest.mark.parametrize("name", PACKERS)
def test_compressed_shards_are_read_and_their_damage_is_named(opened, name):
    packed = PACKERS[name](shard(range(3)))
    assert outcomes(opened(packed)) == [payload(n) for n in range(3)]
    with pytest.raises(ar.SampleError, match=r"s\.tar: the shard is cut short"):
        list(opened(packed[:-3]))
    if name not in ("lzma", "zstd"):  # They have no checksum.
        with pytest.raises(ar.SampleError, match=r"s\.tar: the shard is"):
            list(opened(spoil(packed, len(packed) // 2)))


@pytest.mark.parametrize("name", ["BZh91AY&SY.jpg", "].jpg"])
def test_a_name_is_not_taken_for_a_compression(opened, name):
    assert outcomes(opened(pack([(name, b"A")]))) == [b"A"]


@pytest.mark.parametrize("format", FORMATS)
def test_whatever_tarfile_writes_is_read(opened, format):
    rng = random.Random(format)
    members = {}
    for number in range(200):
        folders = ["".join(rng.choices("aé -=", k=rng.randint(1, 24))) for _ in range(number % 4)]
        stem = "\udce9" * (number % 2) + "n" * rng.randint(0, 60 if format == 0 else 600)
        members["/".join([*folders, f"{stem}{number}"])] = rng.randbytes(rng.choice([0, 511, 512]))
    records = list(opened(pack([(f"{key}.jpg", v) for key, v in members.items()], format)))
    assert {r["path"].partition("s.tar/")[2]: r["data"] for r in records} == members


@pytest.mark.parametrize(
    "flags",
    ["-H gnu", *(f"-H posix --sparse-version={version}" for version in ("0.0", "0.1", "1.0"))],
)
def test_sparse_members_are_filled_in_within_the_limit(tmp_path, flags):
    with open(tmp_path / "a.jpg", "wb") as file:
        for run in range(60):  # Its map takes more than one block.
            file.seek(run * 20_000)
            file.write(payload(run))
        file.truncate(1_300_000)
    (tmp_path / "b.jpg").write_bytes(b"B")
    command = f"tar cSf s.tar --hole-detection=raw {flags} a.jpg b.jpg"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "s.tar") as archive:
        if not archive.next().issparse():
            pytest.skip("this file system keeps no holes")
    assert outcomes(TarShards(tmp_path / "s.tar")) == [(tmp_path / "a.jpg").read_bytes(), b"B"]
    large, small = outcomes(TarShards(tmp_path / "s.tar", max_member_bytes=1_000_000))
    assert ("has 1,300,000 bytes" in large, small) == (True, b"B")


def test_a_sparse_map_that_points_outside_fails_its_sample(opened):
    member = tarfile.TarInfo("a.jpg")
    member.size, member.pax_headers = 1, {"GNU.sparse.map": f"{1 << 50},1", "GNU.sparse.size": "9"}
    bad, good = outcomes(opened(member.tobuf() + bytes(512) + pack([("b.jpg", b"B")])))
    assert ("sparse map" in bad, good) == (True, b"B")


def endless_sparse_map():
    member = tarfile.TarInfo("a.jpg")
    member.pax_headers = {"GNU.sparse.major": "1", "GNU.sparse.realsize": "9"}
    return member.tobuf() + b"99999999999\n" + b"0\n" * (1 << 20)


@pytest.mark.parametrize(
    "make",
    [
        lambda: extended(b"a.jpg", tarfile.GNUTYPE_LONGNAME) * 3000,
        lambda: extended(b"6 a=b\n", tarfile.XGLTYPE) * 3000,
        lambda: header("x", 1 << 40, tarfile.XHDTYPE),
        endless_sparse_map,
    ],
)
def test_the_headers_of_a_member_have_a_limit(opened, make):
    with pytest.raises(ar.SampleError, match="headers claim more than 1,048,576 bytes"):
        list(opened(make() + shard([1])))


@pytest.mark.parametrize("content", [b"9" * 1_000_000, b"0 a=b\n", b"99 a=b\n", b"5 ab\n"], ids=len)
def test_a_malformed_extended_header_fails_its_sample(opened, content):
    bad, good = outcomes(opened(extended(content) + shard([1, 2])))
    assert ("is damaged" in bad, good) == (True, payload(2))


@pytest.mark.parametrize("size", [0, 900])
def test_the_members_of_a_sample_have_a_limit_together(opened, monkeypatch, size):
    monkeypatch.setattr(tar_records, "_SMALLEST_SAMPLE_LIMIT", 5000)
    members = [("a.jpg", b"A"), *((f"a.{n}", bytes(size)) for n in range(10)), ("b.jpg", b"B")]
    bad, good = outcomes(opened(pack(members), max_member_bytes=1000))
    assert ("over 5,000 bytes in all" in bad, good) == (True, b"B")


def test_members_may_be_named_as_a_records_own_fields(opened):
    members = [("__meta__/info.json", b"{"), ("__index__", b""), ("a.jfif", b"A")]
    members += [("a.label", b"cat"), ("a.path", b"P"), ("a.data", b"D")]
    [record] = opened(pack(members))
    assert record.pop("path").endswith("s.tar/a")
    assert record == {"data": b"A", "label": b"cat", ".path": b"P", ".data": b"D"}
    [record] = opened(pack([*members, ("a.cls", b"3")]), data="data")
    assert (record["data"], record["label"], record[".label"]) == (b"D", 3, b"cat")


def samples(count, without=()):
    names = [f"{n}.{extension}" for n in range(count) for extension in ("jpg", "cls", "txt")]
    return [(name, name.partition(".")[0].encode()) for name in names if name not in without]


@pytest.mark.parametrize("number", [0, 5, 11])
@pytest.mark.parametrize("extension", ["jpg", "cls", "txt"])
def test_a_sample_that_lacks_a_member_fails_alone(opened, number, extension):
    required = {"required": "txt"} if extension == "txt" else {}
    shards = opened(pack(samples(12, [f"{number}.{extension}"])), **required)
    with ar.Reader(shards, batch_size=4, workers=0, on_error="skip") as reader:
        labels = [label for batch in reader for label in batch["label"].tolist()]
        [failure] = reader.failures
    assert labels == [n for n in range(12) if n != number]
    assert failure.path.endswith(f"s.tar/{number}")
    assert failure.reason.startswith(f"record {number}, at byte {number * 3072:,}: it has no ")
    assert f".{extension}" in failure.reason


def test_required_says_which_members_a_sample_needs(opened):
    content = pack(samples(4, ["0.txt", "1.cls", "2.cls", "3.cls"]))
    assert outcomes(opened(content, required=())) == [b"0", b"1", b"2", b"3"]
    found = outcomes(opened(content, required=["jpg", ".CLS"]))
    assert found[0] == b"0" and all(each.endswith("it has no .cls member") for each in found[1:])


def test_members_other_than_the_label_are_optional(opened):
    records = list(opened(pack(samples(4, ["2.txt"]))))
    assert [record.get("txt") for record in records] == ["0", "1", None, "3"]
    assert [record["data"] for record in records] == [b"0", b"1", b"2", b"3"]


def test_a_member_in_another_format_is_not_a_lack(opened):
    members = [("a.jpg", b"A"), ("a.m.png", b""), ("b.png", b"B"), ("b.m.png", b"")]
    members += [("c.jpg", b"C"), ("c.m.gif", b"")]
    assert outcomes(opened(pack(members))) == [b"A", b"B", b"C"]


@pytest.mark.parametrize("mtime", [0, 0.5], ids=["plain headers", "extended headers"])
def test_any_damaged_header_fails_its_record_alone(opened, mtime):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in samples(4):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), mtime
            archive.addfile(member, io.BytesIO(content))
    whole, step = file.getvalue(), 2048 if mtime else 1024
    for start in range(0, 12 * step, 1024):
        number = start // (3 * step)
        for within in (105, 130, 150, 258):  # Mode, size, checksum and magic.
            found = outcomes(opened(spoil(whole, start + within)))
            assert found.pop(number) == (
                f"record {number}, at byte {number * 3 * step:,}: "
                "the header of one of its members is damaged"
            )
            assert found == [b"%d" % n for n in range(4) if n != number]


def test_noise_over_several_records_is_reported_and_spoils_no_other(opened):
    whole = shard(range(6))
    noisy = whole[:5120] + payload(99, 5120) + whole[10240:]
    first, second, lost, *rest = outcomes(opened(noisy))
    assert [first, second, *rest] == [payload(n) for n in (0, 1, 4, 5)]
    assert lost.startswith("record 2, at byte 5,120: ")


@pytest.mark.parametrize("squeeze", [bytes, gzip.compress])
def test_reading_can_begin_at_any_record(opened, squeeze, monkeypatch):
    shards = opened(squeeze(spoil(pack(samples(12, ["3.cls", "11.cls"])), 7 * 3072 - 1024 + 105)))

    monkeypatch.setattr(tar_records, "_BLOCK_RECORDS", 1)

    def read(state):
        reader = ar.Reader(shards, batch_size=1, workers=0, on_error="skip")
        reader.load_state_dict(state or reader.state_dict())
        with reader:
            steps = [(batch["data"], json.dumps(reader.state_dict())) for batch in reader]
        return steps, [str(failure) for failure in reader.failures]

    whole, failures = read(None)
    assert (len(whole), len(failures)) == (9, 3)
    for number, (_, state) in enumerate(whole, 1):
        rest, later = read(json.loads(state))
        assert [data for data, _ in rest] == [data for data, _ in whole[number:]]
        assert later == failures[len(failures) - len(later) :]
