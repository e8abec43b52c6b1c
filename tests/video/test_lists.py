import pytest

import asyncreader as ar
from asyncreader.config import Section
from asyncreader_paddle.video._lists import FrameList, VideoList


def opened(kind, folder, text, **entry):
    (folder / "list").write_text(text)
    return kind(Section({"file_path": str(folder / "list"), "data_prefix": str(folder), **entry}))


@pytest.mark.parametrize(
    "text",
    [
        "a 8 0\nmy clip 9 1\n",
        'a\t8 0\n"my clip" 9.0 1\n',
        "path,fps,frames,label\na,25,8,0\nmy clip,30,9,1\n",
        "My clips\n\nlabel;video;frames\n0;a;8\n1;my clip;9\n",
    ],
)
def test_frame_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "my clip").mkdir()
    source = opened(FrameList, tmp_path, text)
    found = [(source[at]["path"], source[at]["frames_len"], source[at]["label"]) for at in (0, -1)]
    assert found == [(f"{tmp_path}/a", 8, 0), (f"{tmp_path}/my clip", 9, 1)] and len(source) == 2
    assert source.fingerprint() == ar.sources.Lines(tmp_path / "list").fingerprint()


def test_an_extension_or_the_file_shows_where_a_name_ends(tmp_path):
    assert opened(VideoList, tmp_path, "take 2.mp4 7\n")[0]["path"] == f"{tmp_path}/take 2.mp4"
    (tmp_path / "take 2.avi").touch()
    record = opened(VideoList, tmp_path, "take 2 7\n", suffix=".avi")[0]
    assert record == {"path": f"{tmp_path}/take 2.avi", "label": 7}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b.mp4 1c.mp4 2", "the line names two files"),
        ("b 1c 2", "expected 2 fields"),
        ("b.mp4 80 1", "expected 2 fields"),
        ("b.mp4 3,0", "'3,0' is not a whole number"),
    ],
)
def test_unclear_lines(tmp_path, line, cause):
    with pytest.raises(ar.ConfigError, match=f"list:2: {cause}"):
        opened(VideoList, tmp_path, f"a.mp4 0\n{line}\n")
