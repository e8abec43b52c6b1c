import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asyncreader as ar
from asyncreader.sources import Parquet, Storage
from tests.remote.clients import ROUTES, reach
from tests.remote.tars import labels_of, payload
from tests.streams.shards import IMAGE, labels, parquet, parquet_of
from tests.streams.test_resume import reader_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.parquet"


def images(*pairs):
    return pa.array(
        [pair and dict(zip(("bytes", "path"), pair, strict=True)) for pair in pairs], IMAGE
    )


def test_rows_become_records_and_the_first_image_is_their_data(path, tmp_path):
    columns = {"tags": [["a"], []], "img": images((b"A", "a.jpg"), (None, "b.jpg"))}
    path.write_bytes(parquet_of(columns | {"mask": images((b"M", None), None), "path": ["p", "q"]}))
    assert list(Parquet(path)) == [
        {"path": f"{path}/0", "tags": ["a"], "mask": b"M", ".path": "p", "data": b"A"},
        {"path": str(tmp_path / "b.jpg"), "tags": [], "mask": None, ".path": "q"},
    ]
    assert list(Parquet(path, columns=["path", "tags"], open_paths=True)) == [
        {"path": str(tmp_path / "p"), "tags": ["a"]},
        {"path": str(tmp_path / "q"), "tags": []},
    ]
    assert next(iter(Parquet(path, columns=(), data="mask"))) == {"path": f"{path}/0", "data": b"M"}


def test_a_missing_column_is_named_with_those_there_are(path):
    path.write_bytes(parquet([0]))
    with pytest.raises(ar.ConfigError, match=r"a\.parquet has no column 'lable'.*'label'"):
        list(Parquet(path, columns=["lable"]))


def failures_in(path, content):
    path.write_bytes(content)
    with reader_of(Parquet(path), on_error="skip") as reader:
        return labels(reader), [(error.path, error.reason) for error in reader.failures]


def test_a_row_with_no_image_or_with_broken_text_fails_alone(path):
    text = pa.array([b"a", b"b", b"\xff", b"d"]).view(pa.string())
    image = images((b"A", None), None, (b"C", None), (b"D", None))
    seen, (null, broken) = failures_in(path, parquet_of({"i": image, "t": text, "label": range(4)}))
    assert (seen, null) == ([0, 3], (f"{path}/1", "row 1: its 'i' is null"))
    assert broken[1].startswith("row 2: a value cannot be read")


def test_a_damaged_row_group_fails_alone(path):
    whole = parquet(range(9), write_page_checksum=True, compression="none", write_statistics=False)
    seen, failures = failures_in(path, whole.replace(payload(4, 20), bytes(20)))
    assert seen == [0, 1, 2, 6, 7, 8]
    assert [place for place, _ in failures] == [f"{path}/{row}" for row in (3, 4, 5)]
    assert all("its row group, 1, is damaged" in reason for _, reason in failures)


@pytest.mark.parametrize("content", [b"", b"<html>" * 99, parquet(range(9))[:-1]], ids=range(3))
def test_a_file_that_is_cut_short_or_of_another_kind_is_named(path, content):
    path.write_bytes(content)
    with pytest.raises(ar.SampleError, match=r"a\.parquet: is not a whole Parquet file"):
        list(Parquet(path))


LARGE = parquet(range(18), 400_000, row_group_size=6)


@pytest.mark.parametrize("route", ROUTES)
def test_a_remote_file_is_read_by_ranges(server, route):
    server.files["bucket/a.parquet"] = LARGE
    server.faults["bucket/a.parquet"] = [None, 503, None, "cut"]
    url, options = reach(route, server.url, "a.parquet")
    records = Parquet(url, storage=Storage(options=options))
    assert [record["data"] for record in records] == [payload(n, 400_000) for n in range(18)]
    assert any(headers["Range"] not in (None, "bytes=0-") for _, headers in server.requests)


@pytest.mark.parametrize("lack", ["ranges", "tags", "length", "plain bytes"])
def test_a_server_that_allows_no_jump_is_read_through_a_few_times(server, lack):
    server.ranges, server.tags = lack != "ranges", lack != "tags"
    server.files["a"] = gzip.compress(LARGE, 0) if lack == "plain bytes" else LARGE
    server.headers = {"Content-Encoding": "gzip"} if lack == "plain bytes" else {}
    server.faults["a"] = ["chunked"] * 9 if lack == "length" else []
    assert labels_of(Parquet(f"{server.url}/a", columns=["label"])) == list(range(18))
    assert len(server.requests) <= 4


def test_columns_that_are_not_wanted_are_jumped_over(server):
    server.files["a"] = LARGE
    assert labels_of(Parquet(f"{server.url}/a", columns="label")) == list(range(18))
    last = pq.ParquetFile(io.BytesIO(LARGE)).metadata.row_group(0).column(2)
    assert f"bytes={last.dictionary_page_offset}-" in [h["Range"] for _, h in server.requests]


@pytest.mark.parametrize(
    ("fault", "reason"), [(403, "HTTP 403"), ("change", "changed on the server")]
)
def test_a_failed_request_is_not_taken_for_damage(server, fault, reason):
    server.files["a"] = LARGE
    change = lambda: server.files.update(a=LARGE[::-1])  # noqa: E731
    server.faults["a"] = [None, None, change if fault == "change" else fault]
    with pytest.raises(ar.SampleError, match=reason):
        list(Parquet(f"{server.url}/a"))
