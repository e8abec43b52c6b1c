import numpy as np
import pytest
from PIL import Image

from asyncreader import Context, ops, sources
from asyncreader.cli._pixels import Viewer
from asyncreader.cli._preview import caption
from tests.cli.support import COLOURS, save, use_reader, watch_cards

PICTURE = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)


def shown(transforms, image, **fields):
    row = {"image": image, **fields}
    for op in transforms:
        if not isinstance(op, ops.Decode):
            row = op(row, Context())
    return Viewer(transforms, [row]).strips(row)


def test_the_sheet_holds_each_image_in_its_true_colour(cli, photos):
    result = cli("preview", photos, "--size", 100)
    counts = {colour: count for count, colour in Image.open("preview.png").getcolors(1 << 16)}
    assert [counts[colour] for colour in COLOURS.values()] == [30_000, 20_000, 10_000]
    assert result.status == 0 and "6 samples" in result.out
    rows = [line.split() for line in result.out.splitlines()[:6]]
    assert all(f"/{label}/" in path for _, path, label in rows)


@pytest.mark.parametrize("soft", [False, True])
def test_a_mixed_caption_gives_the_shares_of_the_pixels(cli, photos, monkeypatch, soft):
    cards = watch_cards(monkeypatch)
    chain = [ops.Decode(order="bgr"), ops.Resize(40), ops.Normalize(0.3, 0.1), ops.ToCHW()]
    mix = ops.Cutmix(4, num_classes=3 if soft else None)
    cli("preview", use_reader(monkeypatch, sources.ImageFolder(photos), chain, mix=mix))
    assert len(cards) == 6 and any(len(card.caption) == 2 for card in cards)
    for card in cards:
        pixels = card.strips[0][0].pixels
        shares = {name: (pixels == colour).all(2).mean() for name, colour in COLOURS.items()}
        for line in card.caption:
            name, _, share = line.partition(" ")
            assert shares[name] * 100 == pytest.approx(int(share.strip("(%)") or 100), abs=0.51)


@pytest.mark.parametrize(
    "chain",
    [
        [],
        [ops.Normalize()],
        [ops.ToCHW(), ops.Normalize((120, 110, 100), 58, scale=1, layout="chw")],
        [ops.Normalize(dtype="float16", zero_channel=True), ops.ToCHW()],
        [ops.Apply(lambda image: image / 127.5 - 1)],
        [ops.Apply(lambda image: image / 255)],
        [ops.Apply(np.float32)],
    ],
    ids=repr,
)
def test_values_and_layout_are_undone(chain):
    [[panel]] = shown(chain, PICTURE)
    assert np.array_equal(panel.pixels, PICTURE)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("frames", [1, 3, 4, 29])
def test_a_clip_is_a_strip_of_frames(frames, axis):
    clip = np.stack([np.roll(PICTURE, number) for number in range(frames)])
    [strip] = shown([ops.EachFrame([ops.Normalize(), ops.ToCHW()], axis=axis)], clip)
    chosen = range(0, frames, 4 if frames == 29 else 1)
    assert [panel.title for panel in strip] == [f"image {n + 1}/{frames}" for n in chosen]
    assert np.array_equal([panel.pixels for panel in strip], clip[list(chosen)])


def test_a_map_stands_beside_its_image():
    region = np.zeros((9, 12), np.float32)
    region[2:5, 3:9] = 1
    [[image, heat]] = shown([], np.zeros_like(PICTURE), region=region, label=np.arange(25))
    assert (image.title, heat.title) == ("image", "region")
    assert np.array_equal(heat.pixels[..., 1] > 100, region)


@pytest.mark.parametrize(
    ("row", "lines"),
    [
        ({}, []),
        ({"label": np.int64(1)}, ["b"]),
        ({"label": np.int64([-1])}, ["-1"]),
        ({"label": np.float32(2.5)}, ["2.5"]),
        ({"label": np.float32([1, 0, 1])}, ["a, c"]),
        ({"label": np.float32([[0, 1, -1], [0.3, 0.3, 0.3]])}, ["b"]),
        ({"label": "some words"}, ["some words"]),
    ],
)
def test_captions(row, lines):
    assert caption(row, "abc") == lines


def test_text_is_shown_as_it_was_before_it_was_encoded(cli, monkeypatch):
    cards = watch_cards(monkeypatch)
    chain = [ops.Apply(str.upper, "label"), ops.Apply(lambda _: np.arange(5), "label")]
    records = [{"image": PICTURE, "label": "word\x1b\U000130b8"}]
    result = cli("preview", use_reader(monkeypatch, records, chain))
    assert cards[0].caption == ["WORD\x1b\U000130b8"]
    assert "WORD\\x1b" in result.out and "--font" in result.out


def test_text_is_kept_across_async_steps(cli, monkeypatch):
    async def look_up(sample, ctx):
        return {**sample, "label": sample["label"].upper()}

    async def encode(sample, ctx):
        return {**sample, "label": np.arange(5)}

    cards = watch_cards(monkeypatch)
    records = [{"image": PICTURE, "label": "word"}]
    cli("preview", use_reader(monkeypatch, records, [look_up, encode, ops.RandomFlip()]))
    assert [card.caption for card in cards] == [["WORD"]]


def test_each_sample_that_a_step_yields_is_shown(cli, monkeypatch):
    def words(sample, ctx):
        for word in sample["label"].split():
            yield {**sample, "label": word}

    cards = watch_cards(monkeypatch)
    cli("preview", use_reader(monkeypatch, [{"image": PICTURE, "label": "a b"}], [words]))
    assert [card.caption for card in cards] == [["a"], ["b"]]


def test_a_batch_without_pictures_says_so(cli, monkeypatch, tmp_path):
    result = cli("preview", use_reader(monkeypatch, [{"x": 1}], []))
    assert result.status == 2 and "(x)" in result.err
    assert not (tmp_path / "preview.png").exists()


def test_bad_samples_are_named(cli, tmp_path):
    save(tmp_path / "in/a.png")
    (tmp_path / "in/b.png").write_bytes(b"")
    result = cli("preview", "in")
    assert result.status == 1 and "b.png (sample 1): the file is empty" in result.out
    assert (tmp_path / "preview.png").exists()
