"""The CPU time and the padding of bucketed sound, against Lhotse.

    pip install ".[audio]" psutil scipy soundfile lhotse
    python benchmarks/audio.py

The clips are a generated voice over noise, of 1 to 20 s. Both loaders read, decode, resample to
16 kHz, and pad batches of 100 s, with or without 80 log-mel features for each 10 ms. Lhotse runs in
this process from a manifest that is made beforehand, and asyncreader's time includes its worker's.
"""

import argparse
import logging
import tempfile
import warnings
from pathlib import Path

import lhotse
import numpy as np
import scipy.fft
import soundfile
import torch
from cpu_time import median_ratio, median_seconds, print_row, timed_rounds
from lhotse.dataset import AudioSamples, DynamicBucketingSampler, OnTheFlyFeatures
from numpy.lib.stride_tricks import sliding_window_view

import asyncreader as ar
from asyncreader import ops

RATE, BATCH_SECONDS, WINDOW, HOP, FFT, BINS, EMPHASIS = 16_000, 100, 400, 160, 512, 80, 0.97
FORMATS = {
    "FLAC, 16 kHz": ("flac", 16_000, {}),
    "MP3, 48 kHz": ("mp3", 48_000, {}),
    "Opus, 48 kHz": ("opus", 48_000, {"format": "OGG", "subtype": "OPUS"}),
}
DIFFERENT_CLIPS = 24


def durations(count):
    return np.clip(np.random.default_rng(0).lognormal(1.7, 0.55, count), 1, 20)


def write_clips(folder, extension, rate, options):
    rng, paths = np.random.default_rng(0), []
    for number, seconds in enumerate(durations(DIFFERENT_CLIPS)):
        time = np.arange(int(seconds * rate), dtype=np.float32) / rate
        phase = 2 * np.pi * rng.uniform(100, 220) * time + 20 * np.sin(5 * time)
        voice = sum(np.sin(n * phase) / n for n in range(1, 12)) * np.sin(6 * time) ** 2
        paths.append(str(Path(folder, f"{number}.{extension}")))
        soundfile.write(paths[-1], 0.1 * voice + rng.normal(0, 0.003, len(time)), rate, **options)
    return paths


def log_mel_step():
    """The steps of Lhotse's Fbank: mean removal, pre-emphasis, a window, and triangular filters."""
    mels = 1127 * np.log1p(np.fft.rfftfreq(FFT, 1 / RATE) / 700)
    centres, spacing = np.linspace(
        *1127 * np.log1p(np.array([20, 7600]) / 700), BINS + 2, True, True
    )
    filters = np.maximum(0, 1 - abs(mels[:, None] - centres[1:-1]) / spacing).astype(np.float32)
    filters = filters.repeat(2, 0)  # For the real and the imaginary part.
    window = np.pad(np.hanning(WINDOW) ** 0.85, (0, FFT - WINDOW)).astype(np.float32)

    def log_mel(sample, ctx):
        audio = np.pad(sample.pop("audio"), (WINDOW - HOP) // 2, "symmetric")
        means = sliding_window_view(audio, WINDOW)[::HOP].mean(1, keepdims=True)
        audio[1:] -= EMPHASIS * audio[:-1]
        frames = np.zeros((len(means), FFT), np.float32)
        frames[:, :WINDOW] = sliding_window_view(audio, WINDOW)[::HOP] - (1 - EMPHASIS) * means
        frames *= window
        squares = np.square(scipy.fft.rfft(frames).view(np.float32))
        return {**sample, "audio": np.log(np.maximum(squares @ filters, np.finfo(np.float32).eps))}

    return log_mel


def check_features(path):
    audio, _ = soundfile.read(path, dtype="float32")
    ours = log_mel_step()({"audio": audio}, None)["audio"]
    theirs = lhotse.Fbank().extract(audio, RATE)
    assert abs(ours - theirs[: len(ours)]).max() < 0.05


def padding_of(lengths):
    """`lengths` has an array for each batch."""
    return 1 - sum(map(sum, lengths)) / sum(len(each) * max(each) for each in lengths)


def lhotse_sampler(cuts):
    return DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, shuffle=True)


def measure(paths, with_features, rounds):
    recordings = [lhotse.Recording.from_file(path, str(n)) for n, path in enumerate(paths)]
    cuts = lhotse.CutSet.from_cuts(each.resample(RATE).to_cut() for each in recordings)
    load = OnTheFlyFeatures(lhotse.Fbank()) if with_features else AudioSamples()
    sampler = lhotse_sampler(cuts)
    reader = ar.Reader(
        [{"path": path} for path in paths],
        [ops.DecodeAudio(RATE), *[log_mel_step()] * with_features],
        batching=ar.Buckets("audio", BATCH_SECONDS * RATE // (HOP if with_features else 1)),
        shuffle=True,
        workers=1,
    )
    passes = {
        "asyncreader": lambda: sum(int(batch["audio_length"].sum()) for batch in reader),
        "Lhotse": lambda: sum(int(load(batch)[1].sum()) for batch in sampler),
    }
    with reader:
        ours, theirs = (run() for run in passes.values())
        assert abs(ours / theirs - 1) < 0.01, (ours, theirs)
        return timed_rounds(passes, rounds), sum(cut.duration for cut in cuts)


def paddings(count=10_000):
    """These need the lengths alone."""
    lengths = (durations(count) * 100).astype(int).tolist()
    records = [{"x": np.zeros(length, np.int8)} for length in lengths]
    with ar.Reader(records, batching=ar.Buckets("x", BATCH_SECONDS * 100), workers=0) as reader:
        ours = padding_of([batch["x_length"] for batch in reader])
    cuts = lhotse.CutSet.from_cuts(
        lhotse.MonoCut(str(n), 0, length / 100, 0) for n, length in enumerate(lengths)
    )
    return ours, padding_of([[cut.duration for cut in batch] for batch in lhotse_sampler(cuts)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--clips", type=int, default=144)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)  # More would only add to Lhotse's CPU time.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print("Padding over 10,000 clips: asyncreader {:.1%}, Lhotse {:.1%}".format(*paddings()))
    print_row("Files", "Result", "µs of CPU for 1 s of sound", "The host's", "× Lhotse")
    with tempfile.TemporaryDirectory() as folder:
        for name, (extension, rate, options) in FORMATS.items():
            clips = write_clips(folder, extension, rate, options)
            if rate == RATE:
                check_features(clips[0])
            # Opus takes several times as long as the others.
            count = args.clips // 3 if extension == "opus" else args.clips
            paths = [clips[n % len(clips)] for n in range(count)]
            for result in "samples", "log-mel":
                spent, sound = measure(paths, result == "log-mel", args.rounds)
                ours, theirs = spent.values()
                seconds = [median_seconds(ours), median_seconds(ours, of_host=True)]
                costs = (f"{1e6 * each / sound:,.0f}" for each in seconds)
                print_row(name, result, *costs, f"{median_ratio(ours, theirs):.2f}")


if __name__ == "__main__":
    main()
