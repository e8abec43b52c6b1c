import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from asyncreader import SampleError
from asyncreader.ops import Video
from tests.video.clips import X264, decode_all, remux, write_sound, write_video

UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 9, 50)).tolist()
OPEN_GOP = {"x264-params": X264 + ":open-gop=1"}
HEVC = {"x265-params": "keyint=12:log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"}
LOSSLESS = {"g": "6", "qp": "0", "preset": "ultrafast"}
B_FRAMES = {"g": "12", "bf": "2", "qmax": "2"}


def made(**options):
    return lambda path: write_video(path, **options)


def changed(change, **options):
    return lambda path: remux(write_video(path.with_name("old.mp4"), **options), path, change)


def trim(packets):
    """Makes the muxer write an edit list that hides the first five frames."""
    for packet in packets:
        packet.pts, packet.dts = packet.pts - 5 * 512, packet.dts - 5 * 512
    return packets


def stamps_in_file_order(packets):
    for number, packet in enumerate(packets):
        packet.pts = packet.dts = number * 512
    return packets


def from_second_keyframe(packets):
    return packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]


def all_keyframes(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


def claiming(count):
    def make(path):
        data = bytearray(write_video(path, codec="mpeg4").read_bytes())
        for at in (data.index(b"avih") + 24, data.index(b"strh") + 40):
            data[at : at + 4] = count.to_bytes(4, "little")
        path.write_bytes(data)

    return make


SEEKABLE = {
    "b-frames.mp4": made(),
    "b-frames.mkv": made(),
    "b-frames.ts": made(),
    "b-frames.flv": made(),
    "b-frames.avi": made(),
    "no-b-frames.mp4": made(options={"g": "12", "bf": "0"}),
    "one-keyframe.mp4": made(options={}),
    "open-gop.mp4": made(options=OPEN_GOP),
    "open-gop.mkv": made(options=OPEN_GOP),
    "uneven.mp4": made(stamps=UNEVEN),
    "uneven.mkv": made(stamps=UNEVEN),
    "uneven.avi": made(codec="mpeg4", stamps=UNEVEN),
    "fragments.mp4": made(muxer={"movflags": "frag_keyframe"}),
    "dash.mp4": made(muxer={"movflags": "frag_keyframe+dash+global_sidx"}),
    "live.mkv": made(muxer={"live": "1"}),
    "with-sound.mkv": made(sound=True),
    "with-sound.mp4": made(sound=True),
    "negative-offsets.mp4": made(muxer={"movflags": "negative_cts_offsets"}),
    "trimmed.mp4": changed(trim),
    "stamps-in-file-order.mp4": changed(stamps_in_file_order),
    "hevc.mp4": made(codec="libx265", options=HEVC),
    "vp9.webm": made(codec="libvpx-vp9", options={"g": "12", "deadline": "realtime"}),
    "mpeg4.avi": made(codec="mpeg4"),
    "mpeg4-b-frames.mp4": made(codec="mpeg4", options=B_FRAMES),
    "mpeg2.ts": made(codec="mpeg2video", options=B_FRAMES),
    "mjpeg.avi": made(codec="mjpeg"),
    "claims-more.avi": claiming(80),
    "claims-fewer.avi": claiming(20),
    "claims-none.avi": claiming(0),
    "single.mp4": made(count=1),
}
AWKWARD = {
    "open-gop.avi": made(options=OPEN_GOP),
    "mpeg4-b-frames.avi": made(codec="mpeg4", options=B_FRAMES),
    "refresh.mp4": made(options={"x264-params": "keyint=12:intra-refresh=1"}),
    "cut-open-gop.mkv": changed(from_second_keyframe, options=OPEN_GOP),
    "starts-late.mkv": changed(lambda packets: packets[5:]),
    "false-keyframes.mp4": changed(all_keyframes),
    "vp8.webm": made(codec="libvpx", options={}),
    "mpeg2.mpg": made(codec="mpeg2video", options=B_FRAMES),
    "raw.h264": made(),
    "animation.gif": made(codec="gif", count=20),
}


@pytest.mark.parametrize("name", [*SEEKABLE, *AWKWARD])
def test_frames_are_those_of_a_sequential_decode(tmp_path, monkeypatch, name):
    path = tmp_path / name
    (SEEKABLE | AWKWARD)[name](path)
    expected = [image for _, image in decode_all(path)]
    count = len(expected)
    assert len({image.tobytes() for image in expected}) == count
    if name in SEEKABLE:
        monkeypatch.delattr(Video, "_from_start")
    rng = np.random.default_rng(0)
    choices = [[index] for index in range(count)] + [range(count), *rng.integers(0, count, (4, 6))]
    with Video(path) as video:
        assert len(video) == count
        for indices in choices:
            for index, image in zip(indices, video.read(indices), strict=True):
                assert np.array_equal(image, expected[index]), (index, indices)


@pytest.mark.parametrize("name", ["uneven.mp4", "uneven.mkv", "open-gop.mp4", "trimmed.mp4"])
def test_frames_before_a_time(tmp_path, name):
    SEEKABLE[name](tmp_path / name)
    stamps = [stamp for stamp, _ in decode_all(tmp_path / name)]
    with Video(tmp_path / name) as video:
        for number, stamp in enumerate(stamps):
            assert video.frames_before(stamp) == number
            assert video.frames_before(stamp + 1) == number + 1


def test_a_group_too_long_to_hold(tmp_path):
    path = write_video(tmp_path / "a.mp4", 700, options={"x264-params": "keyint=999:scenecut=0"})
    with Video(path) as video:
        assert np.array_equal(video.read([690])[0], decode_all(path)[690][1])


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_only_the_needed_part_of_the_file_is_read(tmp_path, monkeypatch, name):
    data = write_video(tmp_path / name, 480, options=LOSSLESS, noisy=True).read_bytes()
    sizes = []

    class Counting(io.BytesIO):
        def read(self, size=-1):
            sizes.append(len(result := super().read(size)))
            return result

    monkeypatch.setattr(io, "BytesIO", Counting)
    with Video(data) as video:
        if name == "a.mkv":  # It has no index of its frames, so counting them reads it once.
            assert sum(sizes) < len(data) * 1.1
            sizes.clear()
        video.read([200, 400])
    assert 0 < sum(sizes) < len(data) / 3


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("a.mp4", ""),
        ("a.mp4", "faststart"),
        ("a.mp4", "frag_keyframe"),
        ("a.avi", ""),
        ("a.mkv", ""),
        ("a.flv", ""),
    ],
)
def test_a_truncated_video_is_named(tmp_path, name, flags, kept):
    path = write_video(tmp_path / name, muxer={"movflags": flags} if flags else None)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(SampleError, match=r"truncated|damaged|no video") as caught:
        Video(path)
    assert caught.value.path == str(path)


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("sound.mp4", write_sound, "no video stream"),
        ("empty.mp4", Path.touch, "empty"),
        ("notes.txt", lambda path: path.write_text("words\n" * 999), "not a video"),
        ("list.mp4", lambda path: path.write_text("ffconcat version 1.0\nfile a.mp4\n"), "not a"),
        ("folder.mp4", Path.mkdir, "not a regular file"),
        ("missing.mp4", lambda path: None, "No such file"),
    ],
)
def test_what_is_no_video_is_named(tmp_path, capfd, name, make, reason):
    write_video(tmp_path / "a.mp4", 3)
    make(tmp_path / name)
    with pytest.raises(SampleError, match=reason) as caught:
        Video(tmp_path / name)
    assert caught.value.path == str(tmp_path / name)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_damage_gives_frames_or_a_sample_error(tmp_path, name):
    data = write_video(tmp_path / name, 30).read_bytes()
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(50):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(0, len(data), 12)] = rng.integers(0, 256, 12)
        try:
            with Video(damaged.tobytes()) as video:
                outcomes.add(len(video.read([0, len(video) // 2, len(video) - 1])))
        except SampleError:
            outcomes.add("refused")
    assert outcomes == {3, "refused"}


def test_a_rewritten_file_is_counted_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for count in (5, 9):
        write_video(tmp_path / "a.mp4", count).replace("at 10:30.mp4")
        with Video("at 10:30.mp4") as video:
            assert (len(video), video.fps) == (count, 30)
            with pytest.raises(IndexError, match=f"no frame {count}"):
                video.read([count])


def test_rotation(tmp_path):
    path = write_video(tmp_path / "a.mp4", 3, rotation=90)
    stored = decode_all(path)[1][1]
    with Video(path) as upright, Video(path, upright=False) as plain:
        assert np.array_equal(upright.read([1])[0], np.rot90(stored))
        assert np.array_equal(plain.read([1])[0], stored)


def test_without_pyav():
    script = """
import sys
sys.modules["av"] = None
import asyncreader, asyncreader_paddle.bmn
from asyncreader_paddle.video import build_pipeline
build_pipeline({"decode": [{"FrameDecoder": None}, {"Sampler": {"num_seg": 1, "seg_len": 1}}]})
build_pipeline({"decode": {"name": "VideoDecoder"}})
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith(
        'ConfigError: decode: Decoding video needs PyAV, from the "video" extra: '
        'pip install ".[video]"'
    )
