"""Small videos and frame folders in which every frame differs."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

X264 = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"


def picture(number, height=48, width=64):
    y, x = np.mgrid[:height, :width]
    planes = [x * 4 + number * 5, y * 5 + number * 3, (x + y + number) % 16 * 16]
    return np.stack(planes, 2).astype(np.uint8)


def write_video(
    path,
    count=50,
    codec="libx264",
    *,
    options=None,
    muxer=None,
    stamps=None,
    rotation=0,
    sound=False,
    noisy=False,
):
    """`stamps` are in thirtieths of a second."""
    if options is None:
        options = {"x264-params": X264} if codec == "libx264" else {"g": "12", "qmax": "2"}
    with av.open(str(path), "w", options=muxer or {}) as container:
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        stream = container.add_stream(codec, 30, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.thread_count = 48, 64, 1
        encoder.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        if rotation:
            stream.set_display_rotation(rotation)
        for number, stamp in enumerate(range(count) if stamps is None else stamps):
            noise = np.random.default_rng(number).integers(0, 256, (48, 64, 3), np.uint8)
            frame = av.VideoFrame.from_ndarray(noise if noisy else picture(number), "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if sound:
            container.mux(silence(audio))
    return path


def remux(source, path, change):
    """Copies the packets that `change` makes of the source's."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path


def silence(stream):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8192), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    return [*stream.encode(frame), *stream.encode(None)]


def write_sound(path):
    with av.open(str(path), "w") as container:
        container.mux(silence(container.add_stream("aac", 8000, layout="mono")))
    return path


def decode_all(path):
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        frames = container.decode(video=0)
        return [(frame.pts, frame.to_ndarray(format="rgb24", threads=1)) for frame in frames]


def write_folder(path, count, pattern="img_{:05}.png"):
    path.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(picture(number)).save(path / pattern.format(number + 1))
    return path
