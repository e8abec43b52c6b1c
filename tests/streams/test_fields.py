"""Optional keys and nulls end no epoch, and a field has one type in every batch."""

import io
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops
from asyncreader.data.ragged import Rows
from asyncreader.sources import JSONLines, Mixture, Parquet, ShuffleBuffer, TarShards
from tests.remote.tars import pack

EACH_TABLE = pytest.mark.parametrize("kind", [JSONLines, Parquet])


def write(folder, kind, *shards):
    folder.mkdir(parents=True, exist_ok=True)
    for number, records in enumerate(shards):
        if kind is JSONLines:
            (folder / f"{number}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
        else:
            table = pa.Table.from_struct_array(pa.array(records))
            pq.write_table(table, folder / f"{number}.parquet")
    return folder


def batches(source, transforms=(), **options):
    with ar.Reader(source, transforms, **{"batch_size": 2, "workers": 0, **options}) as reader:
        return list(reader)


def types(found, name):
    return {str(getattr(batch[name], "dtype", "list")) for batch in found}


def values(found, name):
    columns = [batch[name] for batch in found]
    listed = [value for c in columns for value in (c if type(c) is list else c.tolist())]
    return [None if value != value else value for value in listed]


def unchanged(sample, ctx):
    return dict(sample)


@EACH_TABLE
@pytest.mark.parametrize("options", [{}, {"transforms": [unchanged], "workers": 1}], ids=" ".join)
def test_nulls_and_missing_keys_leave_each_field_its_type(tmp_path, kind, options):
    full = {"count": 3, "score": 0.5, "flag": True, "text": "a"}
    rows = [{}, dict.fromkeys(full), full, {}, full, full]
    source = kind(write(tmp_path, kind, [{"n": n, **row} for n, row in enumerate(rows)]))
    found = batches(source, **options)
    for name, dtype in zip(full, ["int64", "float64", "bool", "list"], strict=True):
        assert types(found, name) == {dtype}
        assert values(found, name) == [row.get(name) for row in rows]
    assert np.asarray(found[1]["count"]).tolist() == [3, -1]
    assert type(found[2]["count"]) is type(found[1]["score"]) is np.ndarray


@EACH_TABLE
def test_a_transform_sees_none_and_what_it_makes_is_left_alone(tmp_path, kind):
    def rework(sample, ctx):
        return {"x": int(sample["x"] or 0), "was_null": sample["x"] is None}

    found = batches(kind(write(tmp_path, kind, [{"x": 1.5, "y": 1}, {"y": 2}])), [rework])
    assert (list(found[0]), types(found, "x")) == (["x", "was_null"], {"int64"})
    assert values(found, "was_null") == [False, True]


@EACH_TABLE
def test_every_rank_and_every_resume_has_the_first_shards_fields(tmp_path, kind):
    write(tmp_path, kind, [{"x": 1.5, "y": 1}] * 4, [{"x": 1}] * 4)
    found = []
    for rank in range(2):
        found += batches(kind(tmp_path), rank=rank, world_size=2, epoch_size=8)
    with ar.Reader(kind(tmp_path), batch_size=6, workers=0) as reader:
        next(iter(reader))
        state = reader.state_dict()
    with ar.Reader(kind(tmp_path), batch_size=6, workers=0) as reader:
        reader.load_state_dict(state)
        [resumed] = reader
    assert (types([*found, resumed], "x"), types([*found, resumed], "y")) == (
        {"float64"},
        {"int64"},
    )
    assert (values([resumed], "x"), values([resumed], "y")) == ([1, 1], [None, None])


def test_json_numbers_and_mixed_values(tmp_path):
    rows = [{"x": x, "id": name} for x, name in [(1, 1), (2, 2), (1.5, "a"), (2, None)]]
    found = batches(JSONLines(write(tmp_path, JSONLines, [], rows)))
    assert (types(found, "x"), types(found, "id")) == ({"float64"}, {"list"})
    assert (values(found, "x"), values(found, "id")) == ([1, 2, 1.5, 2], [1, 2, "a", None])


@EACH_TABLE
def test_integers_stay_integers_where_pandas_wrote_floats_beside_a_null(tmp_path, kind):
    write(tmp_path, kind, [{"x": 1}] * 2, [{"x": x} for x in (2.0, float("nan"), 3.0, 4.0)])
    found = batches(kind(tmp_path), [unchanged])
    assert (types(found, "x"), values(found, "x")) == ({"int64"}, [1, 1, 2, None, 3, 4])


@EACH_TABLE
def test_a_field_of_nulls_takes_its_type_from_a_later_shard(tmp_path, kind):
    write(tmp_path, kind, *[[{"x": x}] * 2 for x in (None, None, 0.5)])
    found = batches(kind(tmp_path), [unchanged], prefetch=1)
    assert (types(found, "x"), values(found, "x")) == ({"float64"}, [None] * 4 + [0.5] * 2)


@EACH_TABLE
def test_unsigned_hashes_have_one_type(tmp_path, kind):
    hashes = [1, 2, 2**63, 3, None, 4, None, None]
    write(tmp_path, JSONLines, [{"id": each} for each in hashes])
    pq.write_table(pa.table({"id": pa.array(hashes, pa.uint64())}), tmp_path / "0.parquet")
    found = batches(kind(tmp_path))
    assert (types(found, "id"), values(found, "id")) == ({"uint64"}, hashes)


@pytest.mark.parametrize("kind", [JSONLines, Parquet, list])
def test_every_batch_of_a_mixture_has_the_fields_of_all_its_sources(tmp_path, kind):
    tables = [{"a": 1, "both": 1}, {"a": 1, "both": None}], [{"b": "text", "both": 0.5}] * 2
    sources = [
        rows if kind is list else kind(write(tmp_path / str(n), kind, rows))
        for n, rows in enumerate(tables)
    ]
    found = batches(Mixture(sources, [1, 1]), batch_size=1)
    assert [types(found, name) for name in ("a", "b", "both")] == [{"int64"}, {"list"}, {"float64"}]
    rows = zip(*(values(found, name) for name in ("a", "b", "both")), strict=True)
    assert Counter(rows) == {(1, None, 1): 1, (1, None, None): 1, (None, "text", 0.5): 2}
    found = batches(Mixture(sources, [1, 1]), [lambda sample, ctx: {"both": 1}])
    assert ([list(batch) for batch in found], types(found, "both")) == ([["both"]] * 2, {"int64"})


def test_a_list_in_a_buffer_has_its_fields_in_every_batch():
    found = batches(
        ShuffleBuffer([{"n": 0, "x": 0.5}, {"n": 1}, {"n": 2, "x": 1}], 1), batch_size=1
    )
    assert (types(found, "x"), values(found, "x")) == ({"float64"}, [0.5, None, 1])


def test_a_table_that_a_generator_reads_says_nothing_of_what_that_yields(tmp_path):
    table = JSONLines(write(tmp_path, JSONLines, [{"id": 1, "text": "a"}, {"id": "2"}]))
    [batch] = batches({"id": int(record["id"])} for record in table)
    assert (list(batch), types([batch], "id")) == (["id"], {"int64"})


def test_every_batch_has_a_tar_shards_optional_members(tmp_path):
    members = [(f"{n}.jpg", b"x") for n in range(4)]
    members[1:1] = [("0.cls", b"7"), ("0.txt", b"cat")]
    (tmp_path / "0.tar").write_bytes(pack(members))
    found = batches(TarShards(tmp_path, optional=["cls", ".txt"]), [unchanged])
    assert (types(found, "label"), values(found, "label")) == ({"int64"}, [7, None, None, None])
    assert values(found, "txt") == ["cat", None, None, None]
    with pytest.raises(ar.ConfigError, match=r"A \.jpg member cannot be optional"):
        TarShards(tmp_path, optional="jpg")


def test_no_integer_is_rounded_to_fit(tmp_path):
    rows = [{"x": 0.5}, {"x": 2**53 + 1}]
    assert values(batches(JSONLines(write(tmp_path, JSONLines, rows))), "x") == [0.5, 2**53 + 1]


@EACH_TABLE
def test_what_first_shows_in_a_later_shard_is_kept_and_can_be_declared(tmp_path, kind):
    write(tmp_path, kind, [{"x": 1, "other": 0}] * 3, [{"x": 1.5, "late": 7}] * 3)
    found = batches(kind(tmp_path))
    assert (values(found, "x"), values(found[1:], "late")) == ([1] * 3 + [1.5] * 3, [None, 7, 7, 7])
    found = batches(kind(tmp_path, columns={"x": float, "late": int}))
    assert (types(found, "x"), types(found, "late")) == ({"float64"}, {"int64"})
    assert [list(batch) for batch in found] == [["x", "late"]] * 3


@EACH_TABLE
def test_a_value_that_is_not_of_its_declared_type_fails_alone(tmp_path, kind):
    write(tmp_path, kind, [{"x": x} for x in (1.0, float("nan"), 2.5)], [{"x": "3"}])
    with ar.Reader(
        kind(tmp_path, columns={"x": int}), batch_size=4, workers=0, on_error="skip"
    ) as r:
        found = list(r)
    assert (types(found, "x"), values(found, "x")) == ({"int64"}, [1, None])
    assert [error.reason for error in r.failures] == [
        f"its 'x' is {shown}, and columns= says int" for shown in ("2.5", "'3'")
    ]


@EACH_TABLE
def test_columns_choose_and_a_misspelt_one_is_named(tmp_path, kind):
    write(tmp_path, kind, [{"path": "src/main.py", "text": "a", "n": 1}])
    assert list(kind(tmp_path, columns="text")) == [{"text": "a"}]
    with pytest.raises(ar.ConfigError, match=r"has no column 'txet', only .*'text'"):
        list(kind(tmp_path, columns=["txet"]))


@pytest.mark.parametrize("columns", [[], [1], {"x": "int"}, {"x": list}])
def test_columns_that_mean_nothing_are_refused(tmp_path, columns):
    with pytest.raises(ar.ConfigError, match="column"):
        JSONLines(write(tmp_path, JSONLines, []), columns=columns)


def test_other_columns_are_refused_at_a_resume(tmp_path):
    write(tmp_path, JSONLines, [{"x": 1, "y": 2}])
    state = ar.Reader(JSONLines(tmp_path, columns="x"), batch_size=1).state_dict()
    with pytest.raises(ar.ConfigError, match="columns"):
        ar.Reader(JSONLines(tmp_path, columns="y"), batch_size=1).load_state_dict(state)


@pytest.mark.parametrize("pattern", ["", "*/*/*/*.parquet", "**/*.parquet"])
def test_partition_columns_are_those_that_pyarrow_reads(tmp_path, pattern):
    table = pa.table(
        {"n": [0, 1, 2], "year": [2024, -1, 2024], "city": ["São/P", "7", "a=b"], "k": [1, None, 2]}
    )
    pq.write_to_dataset(
        table, root := tmp_path / "lr=1" / "t", partition_cols=["year", "city", "k"]
    )
    assert sorted(Parquet(root / pattern), key=lambda row: row["n"]) == table.to_pylist()
    found = batches(Parquet(root / pattern), batch_size=1)
    assert [types(found, name) for name in ("year", "city", "k")] == [
        {"int64"},
        {"list"},
        {"int64"},
    ]


@EACH_TABLE
def test_partition_columns_may_be_chosen_typed_or_overruled_by_the_file(tmp_path, kind):
    write(tmp_path / "zip=007" / "n=9" / "ok=true", kind, [{"n": 0}, {"n": 1}])
    assert list(kind(tmp_path)) == [{"n": n, "zip": 7, "ok": "true"} for n in (0, 1)]
    assert (
        list(kind(tmp_path, columns={"zip": str, "ok": bool})) == [{"zip": "007", "ok": True}] * 2
    )


@pytest.mark.parametrize(
    ("features", "data", "expected"),
    [
        ({"a": "Audio", "b": "Image", "c": "Image"}, None, b"b"),
        ({"a": "Audio", "b": "Image"}, "a", b"a"),
        ({"a": "Audio"}, None, b"a"),
        ({"audio": None, "frame": None}, None, b"frame"),
    ],
)
def test_the_column_that_is_decoded(tmp_path, features, data, expected):
    table = pa.table({name: [{"bytes": name.encode(), "path": "x"}] for name in features})
    if all(features.values()):
        info = {"features": {name: {"_type": kind} for name, kind in features.items()}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": info})})
    pq.write_table(table, tmp_path / "t.parquet")
    [record] = Parquet(tmp_path, data=data)
    assert record["data"] == expected
    assert all(record[name] == name.encode() for name in features if name.encode() != expected)


@pytest.mark.parametrize(
    "options", [{}, {"workers": 1}, {"collate": ops.PadBatch(8)}], ids=range(3)
)
def test_a_tar_shards_optional_members(tmp_path, options):
    Image.new("RGB", (32, 32)).save(file := io.BytesIO(), "PNG")
    members = [("0.png", file.getvalue()), ("1.png", file.getvalue()), ("1.txt", b"cat")]
    (tmp_path / "0.tar").write_bytes(pack(members))
    [batch] = batches(TarShards(tmp_path), [ops.Decode()], **options)
    assert (batch["txt"], batch["image"].shape) == ([None, "cat"], (2, 32, 32, 3))


@pytest.mark.parametrize("side", [2, 600])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_mixture_of_sources_with_other_fields(side, workers):
    pictures = [{"kind": 0, "image": np.full((side, side), 5, np.uint8)}] * 4
    texts = [{"kind": 1, "text": "a", "boxes": np.ones((1, 2)).view(Rows)}] * 4
    [batch] = batches(
        Mixture([pictures, texts], [1, 1]), batch_size=8, epoch_size=8, workers=workers
    )
    is_text = (batch["kind"] == 1).tolist()
    assert batch["text"] == ["a" if each else None for each in is_text]
    assert batch["image"].mask.all(axis=(1, 2)).tolist() == is_text
    assert (batch["image"].dtype, batch["image"].mean(), any(is_text)) == (np.uint8, 5, True)
    assert [len(rows) for rows in batch["boxes"]] == is_text


def test_unlike_shapes_beside_a_null_name_the_right_samples():
    records = iter([{"x": None}, {"x": np.zeros(1)}, {"x": np.zeros(2)}])
    with pytest.raises(ar.SampleError, match="sample 1 and sample 2"):
        batches(records, batch_size=3)


def test_a_users_collate_gets_the_samples_as_they_are():
    def collate(samples):
        return {"keys": [list(sample) for sample in samples]}

    assert values(batches(iter([{"a": 1}, {"b": 1}]), collate=collate), "keys") == [["a"], ["b"]]


def test_an_image_that_names_a_file_stays_closed_if_paths_are_not_to_be_opened(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"content")
    write(tmp_path, Parquet, [{"image": {"bytes": None, "path": "a.bin"}}])
    assert values(batches(Parquet(tmp_path)), "data") == [b"content"]
    with pytest.raises(ar.SampleError, match="'image' only names a file, and open_paths=False"):
        batches(Parquet(tmp_path, open_paths=False))
