"""Mirrored, joined, rare and costly videos: the right frames, or the true cause."""

import io
import struct
import zlib

import av
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from PIL import Image

from asyncreader import Context, SampleError, ops
from asyncreader.ops import Video
from tests.video.clips import decode_all, picture, write_folder, write_video

PLAIN = {"g": "12", "bf": "0", "sc_threshold": "0"}
SHOWN = {
    (1, 0, 0, 1): lambda image: image,
    (-1, 0, 0, 1): np.fliplr,
    (1, 0, 0, -1): np.flipud,
    (-1, 0, 0, -1): lambda image: np.rot90(image, 2),
    (0, 1, -1, 0): lambda image: np.rot90(image, -1),
    (0, -1, 1, 0): np.rot90,
    (0, 1, 1, 0): lambda image: image.swapaxes(0, 1),
    (0, -1, -1, 0): lambda image: np.rot90(image, 2).swapaxes(0, 1),
}


def frames(path):
    return [image for _, image in decode_all(path)]


def assert_gives(file, expected, **options):
    with Video(file, **options) as video:
        assert len(video) == len(expected)
        assert np.array_equal(video.read(range(len(video))), expected)
        assert np.array_equal(video.read([len(video) - 2])[0], expected[-2])


@pytest.mark.parametrize("matrix", SHOWN)
def test_every_display_matrix(tmp_path, matrix):
    path = write_video(tmp_path / "a.mp4", 4)
    data = bytearray(path.read_bytes())
    struct.pack_into(">2i4x2i", data, data.index(b"tkhd") + 44, *(n << 16 for n in matrix))
    assert_gives(bytes(data), [SHOWN[matrix](image) for image in frames(path)])
    assert_gives(bytes(data), frames(path), upright=False)


def test_an_orientation_inside_the_stream_holds_for_every_frame(tmp_path):
    plain = write_video(tmp_path / "plain.h264", 10, options=PLAIN)
    with av.open(str(plain)) as old:
        marking = "h264_metadata=display_orientation=insert:rotate=0:flip=horizontal"
        mark = BitStreamFilterContext(marking, old.streams.video[0])
        data = b"".join(bytes(p) for each in old.demux() if each.size for p in mark.filter(each))
    assert_gives(data * 2, [np.fliplr(image) for image in frames(plain)] * 2)


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
@pytest.mark.parametrize("step", [0, 20], ids=["clock restarts", "clock goes on"])
def test_joined_transport_streams(tmp_path, name, step):
    path, data, expected = tmp_path / name, b"", []
    for start in 0, step, 2 * step:
        write_video(path, stamps=range(start, start + 20), options=PLAIN)
        data, expected = data + path.read_bytes(), expected + frames(path)
    assert len(expected) == 60
    assert_gives(data, expected)


def test_a_lost_packet_is_not_taken_for_a_join(tmp_path):
    path = write_video(tmp_path / "a.ts", 20, options=PLAIN, noisy=True)
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    data = path.read_bytes()
    in_video = [at for at in range(0, len(data), 188) if data[at + 1] & 0x1F == 1]
    before_keyframe = max(at for at in in_video if at < starts[12])
    lost = [(starts[5] + 188, starts[5] + 376), (before_keyframe, before_keyframe + 188)]
    for start, end in [*lost, (starts[5], starts[6])]:
        with pytest.raises(SampleError, match="damaged"):
            Video(data[:start] + data[end:] + data)


@pytest.mark.parametrize(
    ("name", "codec", "size", "pixels"),
    [
        ("a.dv", "dvvideo", (576, 720), "yuv420p"),
        ("a.rm", "rv20", (48, 64), "yuv420p"),
        ("a.mjpeg", "mjpeg", (48, 64), "yuvj420p"),
        ("a.apng", "apng", (48, 64), "rgb24"),
        ("a.h263", "h263", (96, 128), "yuv420p"),
        ("a.swf", "flv", (48, 64), "yuv420p"),
    ],
)
def test_rarer_formats(tmp_path, name, codec, size, pixels):
    path = tmp_path / name
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, height=size[0], width=size[1])
        stream.codec_context.pix_fmt = pixels
        for number in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(number, *size))))
        container.mux(stream.encode(None))
    expected = frames(path)
    assert len(expected) == 5
    assert_gives(path, expected)
    assert_gives(path.read_bytes(), expected)


def test_what_we_lack_is_not_called_damaged(tmp_path):
    Image.fromarray(picture(0)).save(tmp_path / "still.mp4", "JPEG")
    with pytest.raises(SampleError, match="not a video, but a JPEG"):
        Video(tmp_path / "still.mp4")
    with pytest.raises(SampleError, match=r"unsupported format\. Convert"):
        Video(b"ffconcat version 1.0\nfile a.mp4\n")
    data = write_video(tmp_path / "a.avi", 3, "mpeg4").read_bytes().replace(b"FMP4", b"none")
    with pytest.raises(SampleError, match="codec is unsupported"):
        Video(data.replace(b"\0\0\1", b"\7\7\7"))


def test_a_title_that_is_not_utf8(tmp_path):
    path = write_video(tmp_path / "a.avi", 3, "mpeg4")
    assert_gives(path.read_bytes().replace(b"Lavf", b"\xb2\xe2\xff\xd4"), frames(path))


def test_a_folder_of_frames_in_a_rarer_format(tmp_path):
    folder = write_folder(tmp_path / "a", 3, "{}.tga")
    assert np.array_equal(ops.FrameFolder(folder, Context(0)).read([2])[0], picture(2))
    Image.fromarray(picture(7)).save(folder / "1.png")
    assert len(ops.FrameFolder(folder, Context(0))) == 1


def gif(side, count):
    """Each frame draws one pixel."""
    frame = b"\x21\xf9\x04\0\x04\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0"
    return b"GIF89a" + struct.pack("<HHB8x", side, side, 0x80) + frame * count + b";"


def test_the_limits_on_pixels():
    with Video(gif(100, 50)) as video:
        assert len(video) == 50
    with pytest.raises(SampleError, match="limit is 100,000,000"):
        Video(gif(16000, 3))
    with pytest.raises(SampleError, match="too costly"):
        Video(gif(2000, 5000))


def test_the_limit_on_a_run_of_frames_without_a_keyframe(tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(str(path), "w") as container:
        options = {"preset": "ultrafast", "g": "9999"}
        stream = container.add_stream("libx264", 30, width=4096, height=2048, options=options)
        black = av.VideoFrame.from_ndarray(np.zeros((3072, 4096), np.uint8), "yuv420p")
        key, still = map(bytes, [*stream.encode(black), *stream.encode(black), *stream.encode()])
        for number, data in enumerate([key] + [still] * 3000):
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, stream.codec_context.time_base
            packet.pts, packet.dts, packet.is_keyframe = number, number, not number
            container.mux(packet)
    with Video(path) as video:
        assert video.read([0])[0].shape == (2048, 4096, 3)
        with pytest.raises(SampleError, match="too costly"):
            video.read([3000])


@pytest.mark.parametrize(
    ("flags", "box", "offset"), [("", b"stsz", 12), ("frag_keyframe+empty_moov", b"trun", 8)]
)
def test_the_limit_on_listed_frames(tmp_path, flags, box, offset):
    path = write_video(tmp_path / "a.mp4", 1, muxer={"movflags": flags} if flags else None)
    data = bytearray(path.read_bytes())
    struct.pack_into(">I", data, data.index(box) + offset, 30_000_000)
    with pytest.raises(SampleError, match=r"lists 30,000,000 frames.*16 for each byte"):
        Video(bytes(data))


def with_compressed_header(data, padding=0):
    def box(kind, content):
        return struct.pack(">I", 8 + len(content)) + kind + content

    at = data.rindex(b"moov") - 4
    header = data[at:] + bytes(padding)
    packed = box(b"cmvd", struct.pack(">I", len(header)) + zlib.compress(header))
    return bytes(data[:at]) + box(b"moov", box(b"cmov", box(b"dcom", b"zlib") + packed))


def test_the_limits_on_a_compressed_header(tmp_path):
    data = bytearray(write_video(tmp_path / "a.mov", 3).read_bytes())
    with Video(bytes(data)) as plain, Video(with_compressed_header(data)) as compressed:
        assert np.array_equal(compressed.read([0, 2]), plain.read([0, 2]))
    with pytest.raises(SampleError, match=r"bytes of unpacked header.*16 for each byte"):
        Video(with_compressed_header(data, padding=1 << 20))
    struct.pack_into(">II", data, data.index(b"stsz") + 8, 1, 3_000_000)
    with pytest.raises(SampleError, match=r"lists 3,000,000 frames.*16 for each byte"):
        Video(with_compressed_header(data))


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_transparent_frames_are_laid_on_the_background(kind):
    frames = [Image.new("RGBA", (8, 8)) for _ in range(3)]
    for number, frame in enumerate(frames):
        frame.putpixel((number, 0), (0, 0, 0, 255))
    frames[0].save(file := io.BytesIO(), kind, save_all=True, append_images=frames[1:])
    for options, ground in ({}, 255), ({"background": 90}, 90):
        clip = ops.DecodeClip(3, **options)({"data": file.getvalue()}, Context(0))["image"]
        assert (clip[0, 0, 0].max(), np.unique(clip[:, 1:]).tolist()) == (0, [ground])
    with pytest.raises(SampleError, match="vanishes"):
        ops.DecodeClip(3, background=0)({"data": file.getvalue()}, Context(0))
