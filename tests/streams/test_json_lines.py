import bz2
import codecs
import gzip
import itertools
import json
import threading

import pytest

import asyncreader as ar
from asyncreader.sources import JSONLines
from asyncreader.sources.shards import json_lines as _json_lines
from tests.engine.support import wait_for
from tests.streams.shards import json_lines, labels
from tests.streams.test_resume import reader_of, stop_after

CLEAN = '{"label": 0, "text": "é\u2028"}\n{"label": 1, "text": "\\n"}\n'.encode()
RECORDS = [{"label": 0, "text": "é\u2028"}, {"label": 1, "text": "\n"}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.jsonl"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN[:-1],
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\n \n" + CLEAN.replace(b"\n", b" \t\n\r\n  "),
        codecs.BOM_UTF8 + CLEAN.replace(b"\n", b"\n" + codecs.BOM_UTF8),
        gzip.compress(CLEAN, mtime=0),
        bz2.compress(CLEAN),
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it_gives_the_same_records(path, content):
    path.write_bytes(content)
    assert list(JSONLines(path)) == RECORDS


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"label": 5', "not JSON, at column 12"),
        (b'{"label": 5},', "not JSON, at column 13"),
        (b'{"label": 5}{"label": 6}', "not JSON, at column 13"),
        (b"[1]", "holds an array"),
        (b"7", "holds a number"),
        (b'{"a": "caf\xe9"}', "not UTF-8 text, at byte 11"),
        (b'{"b": 1, "a": 1, "a": 2}', "the key 'a' is given twice"),
        (b"[" * 900_000, "cannot be read"),
        (b'{"a": "' + b"x" * 3_000_000 + b'"}', "longer than 1,000,000 bytes"),
    ],
    ids=range(9),
)
def test_a_bad_line_fails_alone_with_its_file_and_number(path, monkeypatch, line, reason):
    monkeypatch.setattr(_json_lines, "MAX_LINE_BYTES", 1_000_000)
    path.write_bytes(json_lines([0]) + b"\n" + line + b"\n" + json_lines([1]))
    with reader_of(JSONLines(path), on_error="skip") as reader:
        assert labels(reader) == [0, 1]
    [failure] = reader.failures
    assert failure.path == f"{path}:3"
    assert reason in failure.reason


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (CLEAN.decode().encode("utf-16"), "is UTF-16 text"),
        (gzip.compress(CLEAN, mtime=0)[:-9], "cannot be unpacked"),
    ],
    ids=range(2),
)
def test_a_file_that_cannot_be_read_is_named(path, content, reason):
    path.write_bytes(content)
    with pytest.raises(ar.SampleError, match=rf"a\.jsonl: .*{reason}"):
        list(JSONLines(path))


def test_a_path_starts_from_the_files_folder_or_the_root(path, tmp_path, server):
    line = b'{"path": "x y.jpg"}\n'
    path.write_bytes(line)
    (tmp_path / "x y.jpg").write_bytes(b"beside")
    server.files.update({"d/a.jsonl": line, "d/x y.jpg": b"remote"})
    for source, data in [
        (JSONLines(path, open_paths=True), b"beside"),
        (JSONLines(path, root=f"{server.url}/d"), b"remote"),
        (JSONLines(f"{server.url}/d/a.jsonl?key=1", open_paths=True), b"remote"),
        (JSONLines(f"{server.url}/d/a.jsonl", root=tmp_path), b"beside"),
    ]:
        with reader_of(source) as reader:
            assert [batch["data"] for batch in reader] == [[data]]


def append(path, content):
    with open(path, "ab") as file:
        file.write(content)


def test_a_followed_file_is_read_as_whole_lines_are_written(path):
    path.touch()
    with reader_of(JSONLines(path, follow=True), max_wait=0.001) as reader:
        batches = iter(reader)
        append(path, b'{"label": 1}\n{"label": 2')
        assert labels([next(batches)]) == [1]
        append(path, b"3}\n")
        assert labels([next(batches)]) == [23]
    ours = ["asyncreader-source"]
    wait_for(lambda: not any(thread.name in ours for thread in threading.enumerate()))


def test_a_followed_file_resumes_after_it_has_grown_but_not_after_a_change(path):
    path.write_bytes(json_lines(range(7)))
    seen, state = stop_after(1, JSONLines(path, follow=True))
    append(path, json_lines(range(7, 10)))
    with reader_of(JSONLines(path, follow=True)) as reader:
        reader.load_state_dict(json.loads(json.dumps(state)))
        assert seen + labels(itertools.islice(reader, 1)) == list(range(10))
        for content in (json_lines(range(1, 10)), b""):
            path.write_bytes(content)
            reader.load_state_dict(state)
            with pytest.raises(ar.ConfigError, match=r"a\.jsonl has changed"):
                list(reader)


@pytest.mark.parametrize("how", ["cut short", "replaced"])
def test_a_followed_file_that_is_rotated_is_an_error(path, tmp_path, how):
    path.write_bytes(json_lines([0]))
    records = iter(JSONLines(path, follow=True))
    next(records)
    (tmp_path / "new").touch()
    (tmp_path / "new").replace(path) if how == "replaced" else path.write_bytes(b"")
    with pytest.raises(ar.SampleError, match=f"was {how}"):
        next(records)


def test_only_one_local_file_can_be_followed(path, server):
    path.touch()
    for files in ([path, path], f"{server.url}/a.jsonl"):
        with pytest.raises(ar.ConfigError, match="one local file"):
            JSONLines(files, follow=True)


@pytest.mark.parametrize("way", ["../b", "%2e%2e/b", "..%2Fb", ".%2E\\\\b", "..?b"])
def test_a_url_in_a_log_cannot_climb_out_of_a_remote_root(path, server, way):
    root = f"{server.url}/public"
    path.write_text(f'{{"path": "{root}/{way}"}}\n')
    source = JSONLines(path, root=root, follow=True)
    with reader_of(source, max_wait=0.01) as reader, pytest.raises(ar.SampleError, match="under"):
        next(iter(reader))
    assert not server.requests
