"""Label files and dictionaries that hold more, or less, than they seem to."""

import csv

import pytest

import asyncreader as ar
from asyncreader_paddle.ocr import create_operators
from asyncreader_paddle.ocr._labels import LabelFiles
from tests.ocr.inputs import config, reader, words
from tests.ocr.test_words import encode


def source(folder, text, delimiter="\t"):
    (folder / "labels.txt").write_text(text, "utf-8")
    return LabelFiles([ar.sources.Lines(folder / "labels.txt")], "", delimiter)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", "\t,")
def test_what_csv_wrote(tmp_path, delimiter, quoting):
    texts = ['12" pipe', '"', " a,b\tc ", '[{"transcription": "a", "points": []}]', "plain"]
    with open(tmp_path / "saved.txt", "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows(("my a.png", text) for text in texts)
    read = source(tmp_path, (tmp_path / "saved.txt").read_text(), delimiter)
    assert [read[at] for at in range(len(read))] == [
        {"path": "my a.png", "label": t} for t in texts
    ]


@pytest.mark.parametrize("text", ['"quoted"', '"open', '"a" and "b"', '""', "logo.png"])
@pytest.mark.parametrize("rest", ["", "\t30\t8"])
def test_a_text_keeps_its_own_quotes(tmp_path, text, rest):
    assert source(tmp_path, f"a.png\t{text}{rest}\n")[0] == {"path": "a.png", "label": text}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.png\tabb.png\tcd", "joined without a newline"),
        ("a.png\tab\t30\t8b.png\tcd\t30\t8", "joined without a newline"),
        ("a.png\t\tab", "expected one '\\\\t' before the label"),
    ],
)
def test_a_garbled_line_fails(tmp_path, line, cause):
    with pytest.raises(ar.SampleError, match=cause):
        source(tmp_path, line)[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0.png\té\n0.png\tb c\t\n0.png\tc\t30\t8\n", None),
        ("0.png\ttwo\twords\n", "what follows the label is ignored"),
        ("0.png\tb \n0.png\t b\n", "the label starts or ends with a space"),
        ("0.png\te\u0301\n0.png\ta\u00a0b\n", "the label has a no-break space or a character"),
    ],
)
def test_what_is_read_as_upstream_does_but_may_not_be_meant(tmp_path, caplog, text, said):
    words(tmp_path, 1).write_text("0.png\ta\n" * 5000 + text, "utf-8")
    with reader(config(tmp_path)):
        assert len(caplog.messages) == bool(said)
    assert all(f"labels.txt:5001: {said}" in message for message in caplog.messages)


def test_sizes_from_a_spreadsheet(tmp_path):
    text = '"a.png"\t"x"\t"30"\t"10"\nb.png\ty\t8.0\t4\t\n'
    assert source(tmp_path, text).aspect_ratios().tolist() == [3, 2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("0\ta", "lacks the extension"), ("/0.png\ta", "a slash"), ("a\t0.png", "Put '0.png' first")],
)
def test_a_right_data_dir_is_not_blamed(tmp_path, line, cause):
    words(tmp_path, 1).write_text(line)
    with pytest.raises(ar.ConfigError, match=f"labels.txt:1: .*{cause}"):
        reader(config(tmp_path))


@pytest.mark.parametrize("text", ["a\nb \nc\n", "a\t\n b\nc", "\ufeffa\n\ufeffb\nc\n"])
def test_what_cannot_be_seen_does_not_spoil_a_dictionary(tmp_path, caplog, text):
    (tmp_path / "dict.txt").write_text(text, "utf-8")
    assert encode("abc", character_dict_path=tmp_path / "dict.txt") == [1, 2, 3, 0, 0]
    assert not caplog.text


def test_entries_that_can_never_match_keep_their_ids_and_are_named(tmp_path, caplog):
    (tmp_path / "dict.txt").write_text("a\n\ne\u0301\nb\nb \na\n", "utf-8")
    assert encode("ab", character_dict_path=tmp_path / "dict.txt") == [6, 4, 0, 0, 0]
    assert "there are 4, starting with line 1 ('a'), 2 (''), 3 ('e\u0301'), 5 ('b ')" in caplog.text


@pytest.mark.parametrize(
    ("name", "label", "reason"),
    [
        ("CTCLabelEncode", "abcde", "the label is longer than max_text_length (4)"),
        ("CTCLabelEncode", "-----", "the label is longer than max_text_length (4)"),
        ("CTCLabelEncode", "-", "the label has no character of the dictionary"),
        ("CTCLabelEncode", "", "the label is empty"),
        ("MultiLabelEncode", "abc", "with its start and end, is longer than max_text_length (4)"),
        ("ClsLabelEncode", "90", "the label is not in label_list (0, 180)"),
        ("DetLabelEncode", "[]", "the label has no polygon"),
    ],
)
def test_a_rejection_names_its_reason(name, label, reason):
    [op] = create_operators([{name: None}], {"max_text_length": 4, "label_list": [0, 180]})
    ctx = ar.Context(0)
    assert op({"label": label}, ctx) is None
    assert ctx._rejection.endswith(reason)
