import functools
import io
import json
import re
from types import SimpleNamespace

import av
import numpy as np
import pytest
import tokenizers

import asyncreader as ar
from asyncreader import ops, sources
from tests.engine.support import epoch_of

WORDS = {"?": 0, "a": 1, "b": 2, "<end>": 3}
CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "mp4": "aac",
    "webm": "libopus",
    "aiff": "pcm_s16be",
    "au": "pcm_s16be",
    "caf": "pcm_s24le",
    "w64": "pcm_u8",
}


@pytest.fixture
def vocabulary(tmp_path):
    """It asks for truncation, as sentence models' files do."""
    model = {"type": "WordLevel", "vocab": WORDS, "unk_token": "?"}
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    parts = {"model": model, "pre_tokenizer": {"type": "Whitespace"}, "truncation": cut}
    empty = dict.fromkeys(["padding", "normalizer", "post_processor", "decoder"])
    (path := tmp_path / "tokenizer.json").write_text(
        json.dumps({"version": "1.0", "added_tokens": [], **empty, **parts})
    )
    return path


def test_text_becomes_ids_and_is_never_truncated_in_silence(vocabulary, pool):
    source = [{"text": "a b b c"}, {"text": None}, {"text": "a \ud800"}, {"other": "a"}]
    step = ops.Tokenize(vocabulary.parent, end="<end>")
    [batch] = epoch_of(ar.Reader(source, step, batch_size=4, on_error="skip", pool=pool))
    assert (batch["ids"].tolist(), batch["ids"].dtype) == ([[1, 2, 2, 0, 3]], np.int64)
    for failure, words in zip(batch.failures, ["NoneType", "surrogate", "other"], strict=True):
        assert words in failure.reason


def test_a_tokenizer_that_is_given_is_used_as_it_is(vocabulary):
    step = ops.Tokenize(tokenizers.Tokenizer.from_file(str(vocabulary)), "in", "out", end=9)
    assert step({"in": "b a a"}, ar.Context())["out"].tolist() == [2, 1, 9]


def test_an_end_may_be_a_numpy_integer(vocabulary):
    step = ops.Tokenize(vocabulary, end=np.int64(3))
    assert step({"text": "b"}, ar.Context())["ids"].tolist() == [2, 3]


def test_a_tokenizer_that_takes_special_tokens_for_text_does_so_in_a_worker(vocabulary, pool):
    backend = tokenizers.Tokenizer.from_file(str(vocabulary))
    backend.add_special_tokens(["<end>"])
    for splits, expected in (False, [1, 3]), (True, [1, 0, 0, 0]):
        given = SimpleNamespace(backend_tokenizer=backend, split_special_tokens=splits)
        reader = ar.Reader([{"text": "a <end>"}], ops.Tokenize(given), batch_size=1, pool=pool)
        assert epoch_of(reader)[0]["ids"].tolist() == [expected]


def test_mistakes_with_a_tokenizer_are_found_at_once(vocabulary):
    for arguments, words in [
        ({"tokenizer": vocabulary, "end": "<eos>"}, "one of the tokenizer's tokens"),
        ({"tokenizer": vocabulary.with_name("other.json")}, "cannot be loaded"),
        ({"tokenizer": str.split}, "takes a name"),
    ]:
        with pytest.raises(ar.ConfigError, match=words):
            ops.Tokenize(**arguments)


@functools.cache
def sound(kind, seconds=2, **options):
    """440 Hz at an amplitude of 0.5 on the left, and silence on the right."""
    left = 0.5 * np.sin(2 * np.pi * 440 * np.arange(seconds * 48_000) / 48_000)
    planes = np.stack([left, 0 * left]).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout="stereo")
    frame.rate, frame.pts = 48_000, 0
    with av.open(file := io.BytesIO(), "w", kind, options) as container:
        stream = container.add_stream(CODECS[kind], rate=48_000, layout="stereo")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize("kind", CODECS)
def test_each_format_gives_its_tone_at_the_rate_asked_for(kind):
    audio = ops.DecodeAudio()({"data": sound(kind)}, ar.Context())["audio"]
    assert audio.dtype == np.float32 and abs(len(audio) - 32_000) < 800
    second = np.abs(np.fft.rfft(audio[8000:24_000])) / 8000
    assert (second.argmax(), second.max()) == (440, pytest.approx(0.25, abs=0.02))


def test_channels_and_rate_may_be_kept():
    sample = ops.DecodeAudio(rate=None, mono=False)({"data": sound("flac")}, ar.Context())
    assert (sample["audio"].shape, sample["rate"]) == ((96_000, 2), 48_000)
    assert sample["audio"].max(0).tolist() == pytest.approx([0.5, 0], abs=1e-3)


def decoded(data, **options):
    return ops.DecodeAudio(**options)({"data": data}, ar.Context())["audio"]


def id3(size):
    return b"ID3\3\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)


def test_channels_stay_apart_when_they_are_resampled():
    assert decoded(sound("wav"), mono=False).max(0).tolist() == pytest.approx([0.5, 0], abs=0.01)


@pytest.mark.parametrize("kind", CODECS)
def test_a_file_that_is_cut_short_fails(kind):
    with pytest.raises(ar.SampleError, match=r"cut short|damaged"):
        decoded(id3(9000) * (kind == "mp3") + sound(kind)[: len(sound(kind)) * 9 // 10])


@pytest.mark.parametrize("kind", ["flac", "mp3", "ogg", "mp4", "webm"])
def test_a_file_with_a_hole_fails(kind):
    middle = len(data := sound(kind)) * 3 // 4
    with pytest.raises(ar.SampleError, match="damaged"):
        decoded(data[:middle] + bytes(500) + data[middle + 500 :])


def test_a_recording_that_states_no_length_may_be_cut_or_padded_but_has_no_hole():
    whole = decoded(data := sound("webm", live="1", cluster_time_limit="300"))
    assert np.array_equal(decoded(data + bytes(99)), whole)
    assert np.array_equal(decoded(data[:-700])[:28_000], whole[:28_000])
    for at in range(2000, len(data) * 3 // 4, 997):
        with pytest.raises(ar.SampleError, match="damaged"):
            decoded(data[:at] + bytes(700) + data[at + 700 :])


def test_a_webm_recording_that_has_lost_some_bytes_fails():
    data = sound("webm", live="1", cluster_time_limit="300")
    for at in range(2000, len(data) * 3 // 4, 199):
        with pytest.raises(ar.SampleError, match="damaged"):
            decoded(data[:at] + data[at + 1000 :])


def test_a_flac_file_that_states_no_length_has_no_hole():
    data = (data := sound("flac"))[:22] + bytes(4) + data[26:]
    assert np.array_equal(decoded(data), decoded(sound("flac")))
    for at in range(10_000, len(data), len(data) // 30):
        with pytest.raises(ar.SampleError, match="damaged"):
            decoded(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_an_ogg_file_that_has_lost_a_page_fails_unless_it_begins_late():
    start, tags, *pages = (b"OggS" + p for p in sound("ogg", 5).split(b"OggS")[1:])
    assert len(decoded(start + tags + b"".join(pages[2:]))) == pytest.approx(48_000, abs=800)
    for rest in [pages[0], *pages[2:]], [*pages[:-1], b"N" + pages[-1][1:]]:
        with pytest.raises(ar.SampleError, match="damaged"):
            decoded(start + tags + b"".join(rest))


def test_an_mp4_file_that_has_lost_a_fragment_fails():
    data = sound("mp4", movflags="empty_moov", frag_duration="400000")
    assert len(decoded(data)) == pytest.approx(32_000, abs=800)
    _, start, end, *_ = (found.start() - 4 for found in re.finditer(b"moof", data))
    with pytest.raises(ar.SampleError, match="damaged"):
        decoded(data[:start] + bytes(end - start) + data[end:])


@pytest.mark.parametrize("kind", ["wav", "aiff", "w64", "flac", "mp4", "webm", "live webm"])
def test_files_that_are_joined_fail_where_only_a_part_would_be_right(kind):
    data = sound("webm", live="1") if kind == "live webm" else sound(kind)
    with pytest.raises(ar.SampleError, match="joined"):
        decoded(data + data)


def test_ogg_files_may_be_joined():
    assert len(decoded(sound("ogg") * 2)) == pytest.approx(64_000, abs=800)


def test_of_several_tracks_the_default_one_is_taken():
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        tracks = [container.add_stream("pcm_s16le", rate=16_000, layout="mono") for _ in "ab"]
        tracks[1].disposition = av.stream.Disposition.default
        for track, level in zip(tracks, (0, 1 << 14), strict=True):
            frame = av.AudioFrame.from_ndarray(np.full((1, 800), level, np.int16), "s16", "mono")
            frame.rate, frame.pts = 16_000, 0
            container.mux(track.encode(frame))
    assert decoded(file.getvalue()).tolist() == [0.5] * 800


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "ogg", "webm"])
def test_tags_around_a_file_change_nothing(kind):
    tagged = id3(9000) + sound(kind) + b"TAG" + b"\xe9t\xe9".ljust(125, b"\0")
    assert np.array_equal(decoded(tagged), decoded(sound(kind)))


def test_an_mp3_file_may_have_lyrics_or_padding_at_its_end_or_be_joined_to_another():
    alone = decoded(data := sound("mp3"))
    for end in b"LYRICSBEGINLYR00005hello000024LYRICS200", bytes(4000), data:
        audio = decoded(data + end)
        assert np.array_equal(audio[:30_000], alone[:30_000])
        assert len(audio) == pytest.approx(len(alone) * (2 if end is data else 1), abs=1000)


def test_a_big_endian_wav_file_is_not_decoded_as_noise():
    with pytest.raises(ar.SampleError, match="big-endian"):
        decoded(b"RIFX" + sound("wav")[4:])


def test_a_damaged_file_fails_by_name(tmp_path, threads):
    flac = sound("flac")
    files = {
        f"cut.{kind}": sound(kind)[: len(sound(kind)) // 2]
        for kind in ("wav", "flac", "mp3", "mp4")
    }
    files |= {"flipped.flac": flac[:20_000] + bytes(50) + flac[20_050:], "empty.wav": b""}
    files |= {"list.m3u8": b"#EXTM3U\n#EXTINF:2,\ngood.flac\n", "good.flac": flac}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"path": n}) + "\n" for n in files))
    source = sources.JSONLines(tmp_path / "a.jsonl")
    reader = ar.Reader(source, ops.DecodeAudio(), batch_size=9, on_error="skip", pool=threads)
    [batch] = epoch_of(reader)
    assert set(batch) == {"path", "audio"} and batch["audio"].shape == (1, 32_000)
    assert [error.path for error in batch.failures] == [str(tmp_path / n) for n in files][:-1]


def test_a_users_decoder_of_sound_leaves_no_bytes_and_may_ask_for_files(tmp_path, threads):
    class Own(ops.Operator):
        decodes_to = "audio"

        def __call__(self, sample, ctx):
            return {**sample, "audio": len(sample["data"])}

    (tmp_path / "a.jsonl").write_text('{"path": "a.jsonl"}')
    source = sources.JSONLines(tmp_path / "a.jsonl")
    [batch] = epoch_of(ar.Reader(source, Own(), batch_size=1, pool=threads))
    assert set(batch) == {"path", "audio"} and batch["audio"].tolist() == [19]
