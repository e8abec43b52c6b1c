import pytest

from asyncreader import ConfigError
from asyncreader_paddle.clas._sources import LooseImages, MultiLabelList


def multi_label(folder, text):
    (folder / "my a.jpg").touch()
    (folder / "list.txt").write_text(text)
    return MultiLabelList(str(folder / "list.txt"), str(folder), with_ratio=False)


def test_a_multi_label_list_from_a_spreadsheet(tmp_path):
    [record] = multi_label(tmp_path, '"my a.jpg"\t"1.0,0.0"\tnote\n')
    assert (record["path"], record["label"].tolist()) == (f"{tmp_path}/my a.jpg", [1, 0])


@pytest.mark.parametrize(
    ("line", "cause"),
    [("my a.jpg\t1,0b.jpg\t0,1", "joined"), ("my a\t1,0", "lacks the extension")],
)
def test_a_multi_label_list_names_the_true_cause(tmp_path, line, cause):
    with pytest.raises(ConfigError, match=f"list.txt:1: .*{cause}"):
        multi_label(tmp_path, line)


def test_loose_images_name_the_pictures_that_they_passed_over(tmp_path, caplog):
    (tmp_path / "a").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "b.webp").write_bytes(b"RIFF\0\0\0\0WEBP")
    (tmp_path / "notes.txt").write_text("notes")
    assert len(LooseImages(str(tmp_path))) == 1
    assert "1 in all: 1 like 'b.webp'" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("my a.jpg\t1\t0\t1\nmy a.jpg\t1\n", "list.txt:1: the labels are separated by tabs"),
        ("my a.jpg\t1,0,1\nmy a.jpg\t1\t0\t1\n", "list.txt:2: 1 labels, but line 1 has 3"),
        ("my a.jpg\t1,0\nmy a.jpg\t1,012.jpg\t0,1\n", "list.txt:2: .*joined"),
        ("my a.jpg\t1,0\nmy a.jpg\t1,0\tmy a.jpg\t0,1\n", "list.txt:2: .*joined"),
    ],
)
def test_no_line_of_a_multi_label_list_is_misread(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        multi_label(tmp_path, text)
