import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import asyncreader as ar
from asyncreader import ops, sources
from tests.video.clips import decode_all, picture, write_folder, write_video


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("operator", "count", "expected"),
    [
        (ops.DecodeClip(4), 40, [5, 15, 25, 35]),
        (ops.DecodeClip(4), 2, [0, 0, 1, 1]),
        (ops.DecodeClip(3, stride=4), 21, [6, 10, 14]),
        (ops.DecodeClip(3, stride=4), 6, [0, 4, 5]),
    ],
)
def test_chosen_frames(operator, count, expected):
    assert operator.choose(count, ar.Context()) == expected


def test_random_choices_cover_their_range():
    ctx = ar.Context(0)
    spread = {tuple(ops.DecodeClip(2, random=True).choose(4, ctx)) for _ in range(99)}
    runs = {tuple(ops.DecodeClip(2, stride=3, random=True).choose(6, ctx)) for _ in range(99)}
    assert spread == {(0, 2), (0, 3), (1, 2), (1, 3)}
    assert runs == {(0, 3), (1, 4), (2, 5)}


def test_videos_and_folders_in_a_reader(tmp_path):
    video = write_video(tmp_path / "a.mp4", 24)
    folder = write_folder(tmp_path / "b", 24, "{}.png")
    (folder / "1.png").write_bytes(b"never read")
    (tmp_path / "bad.mp4").write_bytes(video.read_bytes()[:999])
    (tmp_path / "list.txt").write_text("a.mp4 7\nb 8\nbad.mp4 9\n")
    source = sources.Videos(sources.ImageList(tmp_path / "list.txt"))
    options = {"batch_size": 3, "workers": 1, "on_error": "skip"}
    with ar.Reader(source, ops.DecodeClip(2), **options) as reader:
        [batch] = reader
    frames = decode_all(video)
    assert np.array_equal(
        batch["image"], [[frames[6][1], frames[18][1]], [picture(6), picture(18)]]
    )
    assert batch["label"].tolist() == [7, 8]
    [failure] = batch.failures
    assert (failure.path, failure.origin) == (str(tmp_path / "bad.mp4"), f"{tmp_path}/list.txt:3")


def test_the_read_stage_leaves_local_videos_alone(tmp_path):
    video = write_video(tmp_path / "a.mp4", 5)
    options = {"batch_size": 1, "workers": 0, "max_file_bytes": 100}
    with ar.Reader(sources.Videos([video]), ops.DecodeClip(2), **options) as reader:
        assert [batch["image"].shape for batch in reader] == [(1, 2, 48, 64, 3)]
    assert sources.Videos(["s3://bucket/a.mp4"])[0] == {"path": "s3://bucket/a.mp4"}
    with pytest.raises(ar.ConfigError, match="ImageList"):
        sources.Videos("list.txt")


def test_bytes_decode_as_the_file_does(tmp_path):
    video, decode = write_video(tmp_path / "a.mkv"), ops.DecodeClip(5)
    from_bytes = decode({"data": video.read_bytes()}, ar.Context())
    assert np.array_equal(from_bytes["image"], decode({"path": video}, ar.Context())["image"])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "truncated"),
        (lambda path: Image.new("RGB", (5, 4)).save(path), "4 × 5, but the clip's first is 48"),
    ],
)
def test_a_bad_frame_is_named(tmp_path, spoil, reason):
    folder = write_folder(tmp_path / "a", 3)
    spoil(folder / "img_00003.png")
    with pytest.raises(ar.SampleError, match=reason) as caught:
        ops.FrameFolder(folder, ar.Context(), count=3, pattern="img_{:05}.png").read([0, 2])
    assert caught.value.path == str(folder / "img_00003.png")


@settings(max_examples=150)
@given(st.integers(1, 400), st.integers(0, 1648), st.booleans())
def test_enlarging_is_pillows_bit_for_bit(old, more, sideways):
    (height, width), (rows, columns) = [
        (side, 40)[:: 1 - 2 * sideways] for side in (old, old + more)
    ]
    image = noise(height, width, 3)
    [ours] = ops.EachFrame([ops.Resize((rows, columns), antialias=True)]).apply(
        [image], ar.Context()
    )
    theirs = Image.fromarray(image).resize((columns, rows), Image.Resampling.BILINEAR)
    assert np.array_equal(ours, theirs)


def test_a_clips_masks_are_not_left_behind():
    clip = np.zeros((2, 8, 9, 3), np.uint8)
    with pytest.raises(ar.SampleError, match="moves the pixels, but not 'masks'"):
        ops.EachFrame([ops.RandomFlip()])({"image": clip, "masks": clip[..., 0]}, ar.Context(0))


GEOMETRY = st.sampled_from(
    [
        ops.Resize((61, 47), antialias=True),
        ops.Resize(short=52, antialias=True),
        ops.Resize(short=33, antialias=True),
        ops.Resize(50, interpolation=["nearest", "bicubic"]),
        ops.RandomResizedCrop(44, antialias=True),
        ops.RandomCrop(30),
        ops.CenterCrop(30),
    ]
)
ENDINGS = st.sampled_from(
    [[], [ops.ToCHW()], [ops.Normalize()], [ops.Normalize(dtype="float16"), ops.ToCHW()]]
)


@given(st.lists(GEOMETRY, max_size=4), ENDINGS, st.sampled_from([0, 1]), st.integers(0, 99))
def test_each_frame_equals_the_operators_with_one_seed(geometry, ending, axis, seed):
    operators, frames = [*geometry, *ending], list(noise(9, 36, 41, 3))
    frames.insert(4, frames[0])
    expected = []
    for frame in frames:
        sample, ctx = {"image": frame}, ar.Context(seed)
        for op in operators:
            sample = op(sample, ctx)
        expected.append(sample["image"])
    clip = ops.EachFrame(operators, axis=axis)({"image": frames}, ar.Context(seed))["image"]
    assert clip.dtype == expected[0].dtype
    assert np.array_equal(clip, np.stack(expected, axis))


@pytest.mark.parametrize(
    "operator",
    [
        ops.RandomFlip(),
        ops.ColorJitter(brightness=0.5),
        ops.Apply(lambda image: image + random.randrange(99)),
        ops.Apply(lambda image: image + np.random.randint(99)),
    ],
)
def test_frames_share_their_draws_and_clips_do_not(operator):
    still = np.stack([picture(0)] * 3)
    clips = [ops.EachFrame([operator]).apply(still, ar.Context(seed)) for seed in range(12)]
    assert all((clip == clip[0]).all() for clip in clips)
    assert len({clip.tobytes() for clip in clips}) > 1


def test_each_frame_needs_a_clip():
    with pytest.raises(ar.SampleError, match=r"shape \(48, 64, 3\). Put ops.DecodeClip first"):
        ops.EachFrame([])({"image": picture(0)}, ar.Context())
