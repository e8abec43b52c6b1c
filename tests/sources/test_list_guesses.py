"""Lines that are easily taken for something else."""

import os

import pytest

from asyncreader import ConfigError
from asyncreader.sources import ImageFolder, ImageList
from tests.sources.test_image_list import CLEAN, parse, rows, spell, touch


def opened(folder, text, root=None, **options):
    (folder / "list.txt").write_text(text, "utf-8")
    source = ImageList(folder / "list.txt", root or folder, **options)
    return [(each["path"][len(source.root) + 1 :], each.get("label")) for each in source]


@pytest.mark.parametrize("root", [None, "s3://bucket"])
@pytest.mark.parametrize("name", ["a.jgp", "a.tga", "my a.jgp", "x/a", "a.nii.gz", "#a.bin"])
def test_a_first_line_with_an_unknown_extension_keeps_its_class(tmp_path, root, name):
    touch(tmp_path, "b.jpg")
    assert opened(tmp_path, f"{name} cat\nb.jpg dog\n", root) == [(name, 0), ("b.jpg", 1)]


@pytest.mark.parametrize("root", [None, "s3://bucket"])
@pytest.mark.parametrize("line", ["ajpg cat", "a,jpg cat", "img_01 cat", "my photo dog"])
def test_a_first_line_that_may_be_a_title_or_a_sample_is_refused(tmp_path, root, line):
    touch(tmp_path, "b.jpg")
    with pytest.raises(ConfigError, match=r"list.txt:1: this may be a title or a sample"):
        opened(tmp_path, f"{line}\nb.jpg dog\n", root)
    assert opened(tmp_path, f"# {line}\nb.jpg dog\n", root) == [("b.jpg", 0)]


@pytest.mark.parametrize("root", [None, "s3://bucket"])
@pytest.mark.parametrize("line", ["Bild;Art", "Date;2024-01-02", "My data set;train"])
def test_plain_words_above_names_with_extensions_are_a_title(tmp_path, caplog, root, line):
    touch(tmp_path, "b.jpg")
    assert opened(tmp_path, f"{line}\nb.jpg;dog\n", root) == [("b.jpg", 0)]
    assert f"list.txt:1: {line!r} names no file" in caplog.text


def test_plain_words_that_name_a_file_are_no_title(tmp_path):
    touch(tmp_path, "b.jpg", "Bild.jpg")
    assert opened(tmp_path, "Bild;Art\nb.jpg;dog\n") == [("Bild", 0), ("b.jpg", 1)]


def test_a_first_line_whose_class_has_a_space_is_no_title(tmp_path):
    touch(tmp_path, "c.bin", "d.tga")
    assert len(opened(tmp_path, "c.bin big cat\n\nd.tga big cat\n")) == 2


def test_a_total_does_not_make_titles_of_lines_with_class_names(tmp_path):
    touch(tmp_path, "aa", "bb", "cc")
    text = "#label|path\ndog|aa\nemu|bb\ncat|cc\nTotal|3\n"
    assert opened(tmp_path, text) == [("aa", 1), ("bb", 2), ("cc", 0)]


@pytest.mark.parametrize("above", [",", '"",""', "path,", ",\n,"])
def test_a_row_without_titles_hides_no_labels(tmp_path, above):
    assert rows(parse(tmp_path, spell("{},{}", above + "\n"))) == CLEAN


@pytest.mark.parametrize("line", ["photo species", "My data set", "aaa emu"])
def test_among_bare_names_a_first_line_without_a_file_adds_no_class(tmp_path, line):
    touch(tmp_path, "aa", "bb")
    with pytest.raises(ConfigError, match=r"list.txt:1: this may be a title or a sample"):
        opened(tmp_path, f"{line}\naa cat\nbb dog\n")
    assert opened(tmp_path, "cc dog\naa cat\nbb dog\n") == [("cc", 1), ("aa", 0), ("bb", 1)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Source: example.com\n\nc.bin, 11", [("c.bin", 11)]),
        ('Source: example.com\n\n"aa"|"7.0"', [("aa", 7)]),
        ("#note\npath\naa\nbb\n", [("aa", None), ("bb", None)]),
        ("Training set 2024\na.jpg\n", [("a.jpg", None)]),
        ("1\na.jpg\n", [("a.jpg", None)]),
        ("Training set 2024\naa,4\nbb,2\n", [("aa", 4), ("bb", 2)]),
        ("aa|big cat\nbb|big dog\n", [("aa", 0), ("bb", 1)]),
    ],
)
def test_what_cannot_be_a_sample_does_not_change_the_rest(tmp_path, text, expected):
    touch(tmp_path, "aa", "bb", "c.bin", "a.jpg")
    assert opened(tmp_path, text) == expected


@pytest.mark.parametrize("line", ["aa 4", "00014"])
def test_a_first_line_that_lost_its_delimiter_is_no_title(tmp_path, line):
    touch(tmp_path, "aa", "bb", "0001")
    with pytest.raises(ConfigError, match=r"list.txt:1: the label is missing"):
        opened(tmp_path, f"{line}\nbb,2\nbb,3\n")


def test_a_quoted_label_before_an_extra_field(tmp_path):
    text = '"a.jpg" "7" "640"\n#note\n"b.jpg" "4" "640"\n'
    assert rows(parse(tmp_path, text, ignore_extra=True)) == [("a.jpg", 7), ("b.jpg", 4)]


def test_a_blank_line_does_not_make_a_title_of_a_sample(tmp_path):
    assert rows(parse(tmp_path, "a 1\n\nb.jpg 2\nc.jpg 3\n"))[0] == ("a", 1)
    with pytest.raises(ConfigError, match=r"list.txt:1: this may be a title"):
        parse(tmp_path, "ajpg cat\n\nb.jpg dog\nc.jpg dog\n")


def test_damaged_utf16_names_its_line(tmp_path):
    data = ("a.jpg 1\n" * 20_000).encode("utf-16") + b"\0\xd8a\0"
    with pytest.raises(ConfigError, match=r"list.txt:20001: this is not UTF-16 text"):
        parse(tmp_path, data)


def test_a_total_is_dropped_only_if_it_cannot_be_a_sample(tmp_path, caplog):
    touch(tmp_path, "a.jpg", "a")
    for name, root in ("a.jpg", None), ("a", None), ("a.jpg", "s3://bucket"):
        caplog.clear()
        assert opened(tmp_path, f"{name} 1\ntotal 3\n", root) == [(name, 1)]
        assert "list.txt:2: 'total 3' names no file, so it is taken for a total" in caplog.text
    with pytest.raises(ConfigError, match=r"list.txt:2: this may be a total or a sample"):
        opened(tmp_path, "a 1\ntotal 3\n", "s3://bucket")
    touch(tmp_path, "total")
    assert opened(tmp_path, "a.jpg 1\ntotal 3\n") == [("a.jpg", 1), ("total", 3)]


def test_a_name_that_starts_like_a_comment(tmp_path):
    assert rows(parse(tmp_path, "#note\na 1\n#12 3\n# b 4\n")) == [("a", 1), ("#12", 3)]
    touch(tmp_path, "# 1.jpg")
    assert opened(tmp_path, "# 1.jpg 3\n# 2.jpg 3\nb.jpg 1\n") == [("# 1.jpg", 3), ("b.jpg", 1)]


@pytest.mark.parametrize("given", [" ", ",", "\t", "::"])
@pytest.mark.parametrize("used", [" ", ",", ";"])
@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_a_given_delimiter_is_obeyed(tmp_path, given, used, suffix):
    text = f"a{suffix}{used}1\nb{suffix}{used}2\n"
    if given == used:
        assert rows(parse(tmp_path, text, delimiter=given)) == [
            ("a" + suffix, 1),
            ("b" + suffix, 2),
        ]
    else:
        with pytest.raises(ConfigError, match=r"list.txt:1: the label is missing"):
            parse(tmp_path, text, delimiter=given)


@pytest.mark.parametrize("ignore_extra", [False, True])
@pytest.mark.parametrize(
    ("head", "template"),
    [
        *(("", template) for template in ("{} {}", "{},{}", "{}\t{}", "{} c{}", "{},c{}")),
        ("path,label,width\n", "{},{},640"),
        (",path,label\n", "{2},{0},{1}"),
        ("label,path\n", "{1},{0}"),
    ],
)
def test_lists_joined_without_a_newline(tmp_path, head, template, ignore_extra):
    text = spell(template, head).rstrip() + spell(template)
    with pytest.raises(ConfigError, match=f"list.txt:{3 + bool(head)}: .*joined"):
        parse(tmp_path, text, ignore_extra=ignore_extra)


def test_ignoring_extra_fields_does_not_hide_a_joined_line(tmp_path):
    text = spell("{} {} 640")
    assert rows(parse(tmp_path, text, ignore_extra=True)) == CLEAN
    with pytest.raises(ConfigError, match=r"list.txt:3: .*joined"):
        parse(tmp_path, text.rstrip() + text, ignore_extra=True)


def test_a_name_that_looks_like_two_is_one_if_it_exists_or_is_quoted(tmp_path):
    touch(tmp_path, "a.jpg (1).jpg", "scan 1")
    for name in ("a.jpg (1).jpg", "scan 1"):
        assert opened(tmp_path, f"{name} 3\n") == [(name, 3)]
        assert opened(tmp_path, f'"{name}" 3\n', "s3://bucket") == [(name, 3)]
        with pytest.raises(ConfigError, match=r"list.txt:1: .*put it in quotes"):
            opened(tmp_path, f"{name} 3\n", "s3://bucket")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg;3,0\n", ":1: the label '3,0' is not plainly a whole number"),
        ("a.jpg 3,0\n", ":1: the label '3,0' is not plainly a whole number"),
        ("path,label\na.jpg,cat\nb.jpg,NaN\n", ":3: the label 'NaN' looks like a missing value"),
        ("a.jpg,cat\nb.jpg,#N/A\n", ":2: the label '#N/A' looks like a missing value"),
        ("a.jpg Annotations/a.xml\n", ":1: the label 'Annotations/a.xml' looks like a file"),
        ("image,labels\na.jpg,1|4\n", r":2: the label '1\|4' looks like several labels"),
        ("label,path\n3,b.jpg\n3,Paris, France.jpg\n", ":3: expected 2 fields"),
    ],
)
def test_what_is_not_a_label(tmp_path, text, message):
    with pytest.raises(ConfigError, match=f"list.txt{message}"):
        parse(tmp_path, text)


def test_classes_may_name_anything(tmp_path):
    source = parse(tmp_path, "a.jpg NaN\nb.jpg 1|4\n", classes=["1|4", "NaN"])
    assert source.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ImageId,Class\nx/a,n017\nx/b,n099\n", r":2: 'x/a' lacks the extension of .*x/a.jpg"),
        ("x/a.png 0\nx/b.png 1\n", r":1: 'x/a.png' lacks the extension of .*x/a.jpg"),
        ("/x/a.jpg 0\n/x/b.jpg 1\n", ":1: '/x/a.jpg' starts with a slash"),
        ("1 x/a.jpg\n2 x/b.jpg\n", ":1: '1 x/a.jpg' holds more than a name. Put 'x/a.jpg' first"),
    ],
)
def test_a_right_root_is_not_blamed(tmp_path, text, cause):
    touch(tmp_path, "x/a.jpg", "x/b.jpg")
    with pytest.raises(ConfigError, match=f"list.txt{cause}"):
        opened(tmp_path, text)


def test_a_folder_names_the_pictures_and_clips_that_it_passed_over(tmp_path, caplog):
    touch(tmp_path, "cat/a.jpg", "cat/a.xml", "cat/._a.jpg", ".DS_Store", "cat/README")
    os.mkfifo(tmp_path / "cat/pipe")
    ImageFolder(tmp_path)
    assert not caplog.text
    touch(tmp_path, "cat/c.JXL", "cat/b.jxl", "cat/d.mp4", "cat/.e.jpg")
    (tmp_path / "cat/download").write_bytes(b"\xff\xd8\xff\xe0")
    assert len(ImageFolder(tmp_path)) == 1
    [message] = caplog.messages
    for part in ("5 in all", "2 like 'cat/b.jxl'", "cat/d.mp4", "cat/.e.jpg", "cat/download"):
        assert part in message
