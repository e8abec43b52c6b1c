"""Hugging Face's data sets, map-style and streaming, and the Parquet files that they write."""

import io
import itertools
import wave
import zipfile

import pyarrow
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops, sources
from tests.streams.shards import labels
from tests.streams.test_ranks import epochs_of_ranks
from tests.streams.test_resume import check_every_step, go_on, reader_of, stop_after

datasets = pytest.importorskip("datasets")

COUNT = 24
ALL = [(n, n) for n in range(COUNT)]


@pytest.fixture(scope="module", autouse=True)
def offline():
    """For this module alone, since another downloads a model. Both are read at import."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("datasets.config.HF_HUB_OFFLINE", True)
        yield


def png(shade):
    Image.new("RGB", (4, 4), (shade,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def table(images):
    columns = {"img": images, "label": range(len(images))}
    return datasets.Dataset.from_dict(columns).cast_column("img", datasets.Image())


@pytest.fixture(scope="module")
def dataset():
    return table([{"bytes": png(n), "path": None} for n in range(COUNT)])


@pytest.fixture(scope="module")
def files(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for n in range(4):
        dataset.shard(4, n).to_parquet(folder / f"train-{n}.parquet", batch_size=4)
    return str(folder / "train-*.parquet")


@pytest.fixture(params=["memory", "parquet", "mapped"])
def streaming(request, dataset, files, tmp_path):
    """Makes the data set anew. `load_dataset` itself would count the download with the Hub."""

    def make():
        if request.param == "parquet":
            return datasets.IterableDataset.from_parquet(files, cache_dir=str(tmp_path))
        stream = dataset.to_iterable_dataset(num_shards=4)
        if request.param == "memory":
            return stream
        return stream.map(lambda rows: rows, batched=True, batch_size=5)

    return make


@pytest.fixture(scope="module")
def threads():
    with ar.Pool(workers=0) as pool:
        yield pool


def shades(source, **options):
    with reader_of(source, transforms=[ops.Decode()], **options) as reader:
        assert reader.source is source
        return sorted(
            pair
            for batch in reader
            for pair in zip(
                batch["label"].tolist(), batch["image"][:, 0, 0, 0].tolist(), strict=True
            )
        )


def test_images_are_decoded_by_the_workers_with_no_glue(dataset, files, monkeypatch):
    stream = dataset.to_iterable_dataset(num_shards=4)
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(a) or real(*a, **k))
    assert shades(dataset, shuffle=True, workers=1) == ALL
    assert shades(sources.ShuffleBuffer(stream, 5), workers=1) == ALL
    assert not opened
    assert shades(sources.Mixture([dataset], [1], shuffle=True)) == ALL
    assert shades(sources.Parquet(files)) == ALL


def test_sound_is_decoded_by_the_workers_with_no_glue():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes((8192).to_bytes(2, "little") * 3)
    row = {"cover": {"bytes": png(1), "path": ""}, "clip": {"bytes": file.getvalue(), "path": ""}}
    clips = datasets.Dataset(pyarrow.Table.from_pylist([row]))
    clips = clips.cast_column("cover", datasets.Image()).cast_column("clip", datasets.Audio())
    for source in (clips, clips.to_iterable_dataset(), sources.ShuffleBuffer(clips, 2)):
        with ar.Reader(source, ops.DecodeAudio(), batch_size=1, workers=0) as reader:
            assert [batch["audio"].tolist() for batch in reader] == [[[0.25] * 3]]


def test_every_kind_of_streaming_data_set_is_decoded(streaming):
    assert shades(streaming()) == ALL


def test_a_mapped_data_set_that_knows_its_columns_is_decoded(dataset):
    assert shades(dataset.to_iterable_dataset().map(dict, features=dataset.features)) == ALL


def test_without_decode_the_records_are_the_data_sets_own(dataset):
    for source in (dataset, dataset.to_iterable_dataset()):
        with reader_of(source) as reader:
            assert next(iter(reader))["img"][:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]


def test_images_that_are_linked_are_read_and_bad_ones_fail_alone(tmp_path):
    (tmp_path / "0.png").write_bytes(png(0))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("1.png", png(1))
    paths = [str(tmp_path / "0.png"), f"zip://1.png::{tmp_path}/a.zip"]
    images = [*({"bytes": None, "path": p} for p in paths), None, {"bytes": b"?", "path": "3.png"}]
    assert shades(table(images), on_error="skip") == ALL[:2]
    assert shades(table(images).to_iterable_dataset(), on_error="skip") == ALL[:2]


@pytest.mark.parametrize(
    ("size", "options"), [(None, {}), (7, {"epoch_size": 17, "rank": 1, "world_size": 2})], ids=str
)
def test_a_streaming_data_set_resumes_at_every_step(streaming, threads, size, options):
    make = streaming if size is None else lambda: sources.ShuffleBuffer(streaming(), size)
    check_every_step(make, threads, strides=[1], batch_size=5, **options)


def test_a_map_style_data_set_resumes(dataset):
    options = {"transforms": [ops.Decode()], "shuffle": True}
    seen, state = stop_after(2, dataset, **options)
    assert sorted(seen + go_on(state, dataset, **options)) == list(range(COUNT))


def test_the_epoch_that_was_set_is_part_of_the_state(streaming):
    (stream := streaming()).set_epoch(3)
    expected = [row["label"] for row in stream]
    seen, state = stop_after(2, stream, transforms=[ops.Decode()])
    assert seen + go_on(state, streaming(), transforms=[ops.Decode()]) == expected
    assert expected != sorted(expected)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_share_it_out(streaming, ranks):
    found = epochs_of_ranks(streaming, ranks, epoch_size=COUNT)
    seen = [n for batch in itertools.chain(*found) for n in batch["label"].tolist()]
    assert sorted(seen) == list(range(COUNT))


def test_its_own_shuffle_cannot_resume_and_says_so(dataset):
    stream = dataset.to_iterable_dataset().shuffle(seed=0, buffer_size=5).map(lambda row: row)
    with pytest.raises(ar.ReaderError, match=r"no state.*ShuffleBuffer"):
        reader_of(stream).state_dict()


def test_what_was_skipped_stays_out_on_several_ranks(dataset):
    make = lambda: dataset.to_iterable_dataset(num_shards=4).skip(8)  # noqa: E731
    found = epochs_of_ranks(make, 2, epoch_size=COUNT - 8)
    assert sorted(labels(itertools.chain(*found))) == list(range(8, COUNT))


def test_its_ranks_go_on_as_more(streaming):
    options = {"epoch_size": COUNT, "batch_size": 2}
    stream = lambda: sources.ShuffleBuffer(streaming(), 3)  # noqa: E731
    stops = [stop_after(2, stream(), rank=rank, world_size=2, **options) for rank in range(2)]
    seen, states = [n for its, _ in stops for n in its], [state for _, state in stops]
    for rank in range(4):
        seen += go_on(states, stream(), rank=rank, world_size=4, **options)
    assert sorted(seen) == list(range(COUNT))


def test_a_column_called_path_is_only_data(dataset):
    named = dataset.add_column("path", ["nowhere.png"] * COUNT)
    for source in (named, named.to_iterable_dataset()):
        assert shades(source) == ALL
        with reader_of(source) as reader:
            assert next(iter(reader))["path"] == ["nowhere.png"] * 5


@pytest.mark.parametrize(("shards", "before", "after"), [(3, 2, 3), (4, 2, 5), (6, 3, 2)])
def test_an_epoch_is_finished_exactly_on_ranks_that_do_not_divide_it(
    dataset, shards, before, after
):
    options = {"epoch_size": COUNT, "batch_size": 1}
    stream = lambda: dataset.to_iterable_dataset(num_shards=shards)  # noqa: E731
    stops = [stop_after(3, stream(), rank=n, world_size=before, **options) for n in range(before)]
    seen, states = [n for its, _ in stops for n in its], [state for _, state in stops]
    for rank in range(after):
        seen += go_on(states, stream(), rank=rank, world_size=after, **options)
    assert sorted(seen) == list(range(COUNT))


def test_a_column_with_nulls_has_the_type_of_its_feature_in_every_batch():
    counts = [None, None, 1, None, 2, 3]
    rows = datasets.Dataset.from_dict({"count": counts})
    for source in (rows, rows.to_iterable_dataset(), sources.ShuffleBuffer(rows, 1)):
        with reader_of(source, batch_size=2) as reader:
            columns = [batch["count"] for batch in reader]
        assert [column.dtype for column in columns] == ["int64"] * 3
        assert [count for column in columns for count in column.tolist()] == counts
