"""CPU time of sparse video decoding, PP-TSM's training chain and BMN's labels.

    python benchmarks/video.py [--photos FOLDER] [--frames FOLDER] [--rounds 7]

Every figure is a median of interleaved rounds, on one thread. The yardstick is the usual image
chain in plain OpenCV and NumPy: decode a photo, crop it at random, resize to 224, flip, normalise
and transpose. PaddleVideo's own readers were measured at 33 ms (PP-TSM from frame folders), and
the original labels at 2.1 ms, where the yardstick took 3.3 ms on ImageNet's photos.
Without `--photos` (ImageNet JPEGs) and `--frames` (img_00001.jpg and on), inputs are generated.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

import asyncreader as ar
from asyncreader_paddle.video import build_dataset, build_pipeline

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PP_TSM = {
    "decode": {"name": "FrameDecoder"},
    "sample": {"name": "Sampler", "num_seg": 8, "seg_len": 1},
    "transform": [
        {"Scale": {"short_size": 256}},
        {"MultiScaleCrop": {"target_size": 256}},
        {"RandomCrop": {"target_size": 224}},
        {"RandomFlip": None},
        {"Image2Array": None},
        {"Normalization": {"mean": MEAN, "std": STD}},
    ],
}
rng = np.random.default_rng(0)


def scene(height, width):
    """Detail at several scales, which compresses about as a photo does."""
    layers = (
        cv2.resize(rng.normal(0, gain, (height // step, width // step, 3)), (width, height))
        for step, gain in ((32, 50), (8, 20), (2, 14))
    )
    return np.clip(128 + sum(layers), 0, 255).astype(np.uint8)


def pan(count, height, width):
    canvas = scene(height + 64, width + count)
    for number in range(count):
        top = round(32 + 30 * np.sin(number / 40))
        yield np.ascontiguousarray(canvas[top : top + height, number : number + width])


def write_minute(path):
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "x264-params": "keyint=60:min-keyint=60:scenecut=0"}
        stream = container.add_stream("libx264", 30, options=options)
        stream.height, stream.width = 256, 340
        for image in pan(1800, 256, 340):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode(None))


def decode_all(path):
    """Converts only 8 frames, as a careful sequential reader would."""
    with av.open(str(path)) as container:
        container.streams.video[0].thread_count = 1
        for number, frame in enumerate(container.decode(video=0)):
            if number % 225 == 112:
                frame.to_ndarray(format="rgb24", threads=1)


def decode_chosen(path):
    path.touch()  # So that its frame table is built anew, as for a video not seen before.
    ar.ops.DecodeClip(8, random=True)({"path": path}, ar.Context(int(rng.integers(1 << 30))))


def normalised(pixels):
    return (pixels.astype(np.float32) / 255 - np.float32(MEAN)) / np.float32(STD)


def yardstick(path):
    image = cv2.cvtColor(cv2.imdecode(np.fromfile(path, np.uint8), 1), cv2.COLOR_BGR2RGB)
    rows, columns = (int(side * rng.uniform(0.4, 1)) for side in image.shape[:2])
    top, left = rng.integers([image.shape[0] - rows + 1, image.shape[1] - columns + 1])
    image = cv2.resize(image[top : top + rows, left : left + columns], (224, 224))
    image = cv2.flip(image, 1) if rng.random() < 0.5 else image
    return np.ascontiguousarray(normalised(image).transpose(2, 0, 1))


def plain_pp_tsm(folder, count):
    """The same chain, frame by frame in Pillow and then in NumPy."""
    side, frames = int(256 * rng.choice([1, 0.875, 0.75, 0.66])), []
    for number in np.arange(8) * (count // 8) + rng.integers(count // 8, size=8):
        frame = Image.open(folder / f"img_{number + 1:05}.jpg").convert("RGB")
        frame = frame.resize((341, 256), Image.Resampling.BILINEAR).crop((0, 0, side, side))
        frames.append(frame.resize((256, 256), Image.Resampling.BILINEAR).crop((9, 9, 233, 233)))
    if rng.random() < 0.5:
        frames = [frame.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for frame in frames]
    clip = np.stack(frames).astype(np.float32).transpose(0, 3, 1, 2).copy()
    return (clip / 255 - np.float32(MEAN)[:, None, None]) / np.float32(STD)[:, None, None]


def annotation():
    """One or two segments: ActivityNet's mean is 1.5."""
    times = np.sort(rng.uniform(0, 120, (rng.integers(1, 3), 2)))
    return {"duration_second": 120, "annotations": [{"segment": t} for t in times.tolist()]}


def measure(jobs, rounds):
    """Each round's milliseconds a call, by name."""
    results = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, (job, calls) in jobs.items():
            start = time.process_time()
            for _ in range(calls):
                job()
            results[name].append((time.process_time() - start) / calls * 1000)
    return {name: times[1:] for name, times in results.items()}


def run(folder, options):
    photos, frames = options.photos or folder / "photos", options.frames or folder / "frames"
    if not options.photos:
        photos.mkdir()
        for number in range(8):
            Image.fromarray(scene(375, 500)).save(photos / f"{number}.jpg", quality=95)
    if not options.frames:
        frames.mkdir()
        for number, image in enumerate(pan(80, 240, 320), 1):
            Image.fromarray(image).save(frames / f"img_{number:05}.jpg", quality=50)
    count = len(list(frames.glob("img_*.jpg")))
    (folder / "list").write_text(f"{frames.name} {count} 0\n")
    entry = {"format": "FrameDataset", "file_path": folder / "list", "data_prefix": frames.parent}
    dataset = build_dataset((entry, PP_TSM))
    labels = build_pipeline({"transform": [{"GetVideoLabel": {"tscale": 100, "dscale": 100}}]})
    jpegs = sorted(path for path in photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    files, videos = itertools.cycle(jpegs), itertools.cycle([annotation() for _ in range(200)])
    write_minute(minute := folder / "minute.mp4")
    jobs = {
        "yardstick": (lambda: yardstick(next(files)), 100),
        "decode a minute": (lambda: decode_all(minute), 1),
        "8 frames of it": (lambda: decode_chosen(minute), 8),
        "PP-TSM, plain": (lambda: plain_pp_tsm(frames, count), 16),
        "PP-TSM": (lambda: dataset[0], 32),
        "BMN labels": (lambda: labels({"video_info": next(videos)}), 400),
    }
    return measure(jobs, options.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--frames", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as folder:
        times = run(Path(folder), parser.parse_args())
    for name, each in times.items():
        print(f"{name:16} {statistics.median(each):8.2f} ms")

    def ratio(one, other):
        return statistics.median(a / b for a, b in zip(times[one], times[other], strict=True))

    print(f"8 frames: {ratio('decode a minute', '8 frames of it'):.1f} × faster than decoding all")
    print(f"PP-TSM: {ratio('PP-TSM', 'PP-TSM, plain'):.2f} of the plain chain")
    for name, original in (("PP-TSM", 33), ("BMN labels", 2.1)):
        ours = ratio(name, "yardstick")
        print(f"{name}: {ours:.3f} yardsticks, {ours * 3.3 / original:.2f} of the original's cost")


if __name__ == "__main__":
    main()
