import os
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncreader import ConfigError
from asyncreader.base import text as _text
from asyncreader.sources import Lines

TEXT = "a.jpg\t hello \n\n \t\n图.jpg\t\u2028x\x0c\nlast"
EXPECTED = ["a.jpg\t hello ", "图.jpg\t\u2028x\x0c", "last"]


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "list.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("piece_bytes", [5, 1 << 17])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_marks_and_line_endings(write, monkeypatch, encoding, newline, piece_bytes):
    monkeypatch.setattr(_text, "PIECE_BYTES", piece_bytes)
    path = write(("\ufeff" + TEXT.replace("\n", newline)).encode(encoding))
    lines = Lines(path)
    assert list(lines) == lines[:] == EXPECTED
    assert [lines.line_number(index) for index in range(3)] == [1, 4, 5]
    assert lines.locate(-1) == f"{path}:5"
    assert (
        lines.fingerprint() == Lines(write(TEXT)).fingerprint() != Lines(write("x")).fingerprint()
    )


def test_is_an_ordinary_sequence(write):
    lines = pickle.loads(pickle.dumps(Lines(write(TEXT))))
    assert (len(lines), lines[-3], lines.index("last")) == (3, EXPECTED[0], 2)
    for index in (3, -4):
        with pytest.raises(IndexError):
            lines[index]
    assert list(Lines(write(""))) == []


@pytest.mark.parametrize("before", [2, 30_000])
def test_legacy_encoding_names_the_line_and_the_option(write, before):
    path = write(("a.jpg 1\r\n" * before + "猫咪.jpg 2\n").encode("gbk"))
    with pytest.raises(ConfigError, match=rf"list.txt:{before + 1}: .*`encoding`"):
        Lines(path)
    assert Lines(path, encoding="gbk")[-1] == "猫咪.jpg 2"


def test_utf16_without_a_mark_needs_the_option(write):
    path = write("a.jpg 1\n".encode("utf-16-le"))
    with pytest.raises(ConfigError, match="`encoding`"):
        Lines(path)
    assert list(Lines(path, encoding="utf-16-le")) == ["a.jpg 1"]


@pytest.mark.parametrize("encoding", ["nonsense", "base64"])
def test_unknown_encoding(write, encoding):
    with pytest.raises(ConfigError, match="not a known text encoding"):
        Lines(write("a"), encoding=encoding)


def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    cases = {".": "a folder", "fifo": "a pipe", os.devnull: "a device", "gone": "does not exist"}
    for name, cause in cases.items():
        with pytest.raises(ConfigError, match=cause):
            Lines(tmp_path / name)


def test_line_limit_counts_bytes(write):
    path = write("ab\n图图\n")
    assert len(Lines(path, max_line_bytes=6)) == 2
    with pytest.raises(ConfigError, match=r"list.txt:2: .*max_line_bytes"):
        Lines(path, max_line_bytes=5)


def test_integer_columns(write):
    lines = Lines(write("".join(f"clip{n}  {n}.0\t{-n} \n" for n in range(3000))))
    assert lines.integers(1, -1, fields=3).tolist() == [[n, -n] for n in range(3000)]
    assert Lines(write("a b||7\n")).integers(1, delimiter="||").tolist() == [[7]]


@pytest.mark.parametrize(
    ("line", "fields", "message"),
    [
        ("b 1.5", None, "'1.5' is not a whole number"),
        ("b 1_0", None, "'1_0' is not a whole number"),
        (f"b {2**63}", None, "is not a whole number"),
        ("b", None, "expected at least 2 fields"),
        ("b 1 2", 2, "expected 2 fields .* found 3"),
    ],
)
def test_bad_column_names_its_line(write, line, fields, message):
    with pytest.raises(ConfigError, match=f"list.txt:3: .*{message}"):
        Lines(write(f"a 1\n\n{line}\n")).integers(1, fields=fields)


@given(st.lists(st.text(" \ta图", max_size=3), max_size=30), st.integers(4, 40))
def test_agrees_with_a_plain_reading(tmp_path_factory, texts, piece_bytes):
    path = tmp_path_factory.getbasetemp() / "plain.txt"
    path.write_bytes("\r\n".join(texts).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_text, "PIECE_BYTES", piece_bytes)
        lines = Lines(path)
    found = [(lines.line_number(index), line) for index, line in enumerate(lines)]
    assert found == [(number, text) for number, text in enumerate(texts, 1) if text.strip()]
