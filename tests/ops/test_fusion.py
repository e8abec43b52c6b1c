import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncreader import ops
from asyncreader.codecs.image.headers import read_jpeg_header
from asyncreader.data.context import Context
from asyncreader.ops._plan import fuse, split_head, split_tail
from asyncreader.ops.base.operator import is_deterministic, uses_globals
from tests.native.support import using

from .images import (
    SAMPLINGS,
    assert_fusion_is_exact,
    each_decoder,
    jpeg,
    noise,
    outcome,
    run,
    saved,
)

END = [ops.Normalize(), ops.ToCHW()]
RECIPE = [ops.Decode(), ops.RandomResizedCrop(24), ops.RandomFlip(), *END]
EVALUATION = [ops.Decode(), ops.Resize(short=28), ops.CenterCrop(24), *END]


class AnyBox(ops.RandomCrop):
    def box(self, height, width, ctx):
        top, bottom = sorted(ctx.rng.choice(height + 1, 2, replace=False).tolist())
        left, right = sorted(ctx.rng.choice(width + 1, 2, replace=False).tolist())
        return top, left, bottom - top, right - left


sides = st.integers(1, 90)
files = st.builds(
    jpeg,
    st.builds(noise, sides, sides),
    st.sampled_from([*SAMPLINGS, "grey"]),
    st.sampled_from([False, False, False, True]),
    st.sampled_from([0, 0, 1, 5]),
    st.none() | st.integers(1, 8),
)
filters = st.sampled_from(
    [
        {"interpolation": name, "antialias": False}
        for name in ("nearest", "bilinear", "bicubic", "area", "lanczos")
    ]
    + [{"interpolation": name, "antialias": True} for name in ("bilinear", "box", "lanczos")]
    + [{"interpolation": ["bilinear", "bicubic"], "antialias": flag} for flag in (False, True)]
)
decodes = st.builds(ops.Decode, order=st.sampled_from(["rgb", "bgr"]), upright=st.booleans())
operators = st.sampled_from(
    [
        AnyBox(1),
        ops.CenterCrop(5),
        ops.RandomResizedCrop((9, 12), interpolation=["bilinear", "bicubic"]),
        ops.Resize(short=14),
        ops.RandomFlip(direction="both"),
        ops.RandomFlip(),
        ops.RandomResizedCrop(33, antialias=True),
        ops.Pad(margins=2, fill=9),
        ops.Pad(margins=1, dtype="float32"),
        ops.ColorJitter(contrast=0.5),
        ops.RandomErasing(0.8, mode="pixel"),
        ops.RandomErasing(0.8, fill=(1, 2, 3), layout="chw"),
        ops.Normalize(dtype="float16", zero_channel=True),
        ops.Normalize(layout="chw"),
        *END,
    ]
)


@each_decoder
@settings(max_examples=200)
@given(decode=decodes, data=files, seed=st.integers(0, 999))
def test_any_crop_of_any_jpeg(kernel, decode, data, seed):
    with using(kernel):
        for extra in range(4):
            result = assert_fusion_is_exact([decode, AnyBox(1)], data, seed + extra)
            assert not isinstance(result, str)


@each_decoder
@settings(max_examples=150)
@given(data=files, size=st.tuples(sides, sides), options=filters, seed=st.integers(0, 999))
def test_crop_after_resize(kernel, data, size, options, seed):
    resize = ops.Resize(size, **options)
    with using(kernel):
        assert_fusion_is_exact([ops.Decode(), resize, AnyBox(1)], data, seed)
        assert_fusion_is_exact([ops.Decode(), AnyBox(1), resize, AnyBox(1), *END], data, seed)


@settings(max_examples=300)
@given(st.lists(operators, min_size=1, max_size=6), st.integers(0, 999))
def test_any_chain(chain, seed):
    image = noise(40, 50)
    image.flags.writeable = False
    for start, source in ([ops.Decode()], jpeg(image)), ([], image):
        expected = assert_fusion_is_exact(start + chain, source, seed)
        assert outcome(start + chain, source, seed) == expected
        with using("libraries"):
            assert outcome(fuse(start + chain), source, seed) == expected


@each_decoder
@settings(max_examples=150)
@given(data=files, seed=st.integers(0, 9999))
def test_damaged_pixels_decode_alike(kernel, data, seed):
    rng, damaged = np.random.default_rng(seed), bytearray(data)
    for at in rng.integers(read_jpeg_header(data).scan_at, len(data) - 2, 2):
        damaged[at : at + 2] = rng.choice([255, rng.integers(256)]), rng.integers(256)
    with using(kernel):
        assert_fusion_is_exact([ops.Decode(), AnyBox(1)], bytes(damaged), seed)


def test_other_formats_are_fused_too():
    for data in saved(noise(40, 50), "PNG"), saved(noise(40, 50), "JPEG", "CMYK"):
        for chain in RECIPE, EVALUATION:
            assert assert_fusion_is_exact(chain, data)[0] == (3, 24, 24)


@each_decoder
def test_only_the_top_is_decoded_for_a_crop_at_the_top(kernel, monkeypatch):
    decoded, decode = [], simplejpeg.decode_jpeg

    def record(data, *args, **options):
        decoded.append(read_jpeg_header(data).height)
        return decode(data, *args, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", record)
    with using(kernel):
        run(fuse([ops.Decode(), ops.CenterCrop(20)]), jpeg(noise(100, 100)))
    assert decoded == ([62] if kernel == "libraries" else [])


def test_threads_share_a_fused_step():
    chain, inputs = fuse(RECIPE), [jpeg(noise(200, 200, seed)) for seed in range(4)] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda data: outcome(chain, data), inputs))
    assert results == [outcome(RECIPE, data) for data in inputs]


@pytest.mark.parametrize(
    "chain",
    [RECIPE, EVALUATION, [*RECIPE[:-1], ops.RandomErasing(1), ops.ToCHW()], RECIPE[:-1]],
)
def test_usual_chains_are_one_step_that_writes_into_the_row(chain):
    rows = []

    class Rows(Context):
        def empty(self, field, shape, dtype):
            rows.append(np.empty(shape, dtype))
            return rows[-1]

    (step,) = pickle.loads(pickle.dumps(fuse(chain)))
    image = run([step], jpeg(noise(40, 50)), Rows(0))
    assert len(rows) == 1
    assert image is rows[0]


def test_a_subclass_with_its_own_call_is_left_alone():
    class Inverting(ops.CenterCrop):
        def __call__(self, sample, ctx):
            return {"image": 255 - super().__call__(sample, ctx)["image"]}

    class Reading(ops.Decode):
        def __call__(self, sample, ctx):
            return super().__call__(sample, ctx)

    odd, reading = Inverting(8), Reading()
    assert fuse([ops.Decode(), odd, *END])[1] is odd
    assert fuse([reading, *END])[0] is reading
    assert len(fuse([ops.Decode(), AnyBox(1), *END])) == 1


def test_a_fused_step_has_the_traits_of_its_parts():
    assert is_deterministic(fuse(EVALUATION)[0])
    assert not is_deterministic(fuse(RECIPE)[0])
    assert not uses_globals(fuse(RECIPE)[0])
    assert uses_globals(fuse([ops.Decode(), AnyBox(1)])[0])


def test_the_cached_head_ends_before_draws_and_floats():
    assert split_head(RECIPE) == (RECIPE[:1], RECIPE[1:])
    assert split_head(EVALUATION) == (EVALUATION[:3], END)
    assert split_head([ops.Apply(abs), *RECIPE])[0] == []
    for op in ops.Resize(ops.Setting("size", 8)), ops.Resize(8, interpolation=["area", "nearest"]):
        assert split_head([RECIPE[0], op]) == ([RECIPE[0]], [op])


@pytest.mark.parametrize(
    "ending",
    [
        END,
        END[:1],
        END[1:],
        [ops.ToCHW(), ops.Normalize(layout="chw")],
        [ops.Normalize(dtype="float16", zero_channel=True), ops.ToCHW()],
        [ops.Normalize(0.5, 0.5, zero_channel=True)],
    ],
    ids=repr,
)
def test_a_tail_can_be_finished_elsewhere(ending):
    image = noise(6, 7)
    head, tail = split_tail(RECIPE[:3] + ending)
    assert head == RECIPE[:3]
    expected = run(ending, image)
    out = np.empty(tail.shape(image.shape), tail.dtype)
    tail.write(image, out)
    np.testing.assert_array_equal(out, expected, strict=True)
    planes = [row[image[..., c % 3]] for c, row in enumerate(tail.table())]
    looked_up = np.stack(planes, axis=0 if tail.layout == "chw" else 2)
    np.testing.assert_array_equal(looked_up, expected, strict=True)


def test_chains_without_a_tail():
    for chain in [], RECIPE[:3], [*RECIPE, ops.Apply(abs)], [ops.Normalize(layout="chw")]:
        assert split_tail(chain) == (chain, None)
