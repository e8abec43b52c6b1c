"""Reads from a real S3-compatible server: moto's, on loopback, with dummy keys."""

import io
from urllib.parse import parse_qsl

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops, sources
from tests.remote.server import Server
from tests.remote.tars import labels_of, shard

boto3 = pytest.importorskip("boto3")
moto_server = pytest.importorskip("moto.server")

NAMES = ["plain.png", "a b.png", "é+=,.png", "100%20.png", "what?#.png", "deep/er/1.png"]
SECRET = "dummy-secret"


@pytest.fixture(scope="module")
def endpoint():
    server = moto_server.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(scope="module")
def client(endpoint):
    s3 = boto3.client(
        "s3",
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id="dummy",
        aws_secret_access_key=SECRET,
    )
    s3.create_bucket(Bucket="data")
    for shade, name in enumerate(NAMES):
        file = io.BytesIO()
        Image.new("RGB", (4, 4), (shade,) * 3).save(file, "PNG")
        s3.put_object(Bucket="data", Key=f"images/{name}", Body=file.getvalue())
    for number, name in enumerate(["s-0.tar", "s-1.tar", "s-1.tar.md5", "old/s-2.tar"]):
        s3.put_object(Bucket="data", Key=f"shards/{name}", Body=shard([number]))
    return s3


@pytest.fixture
def storage(endpoint, client):
    keys = {"access_key_id": "dummy", "secret_access_key": SECRET}
    return sources.Storage(options={"endpoint": endpoint, **keys})


def shades(source, **options):
    with ar.Reader(source, [ops.Decode()], batch_size=4, workers=0, **options) as reader:
        return np.concatenate([batch["image"][:, 0, 0, 0] for batch in reader]).tolist()


def test_a_list_with_its_root_in_a_bucket(tmp_path, storage):
    (tmp_path / "list.txt").write_text("".join(f"{name}\t0\n" for name in NAMES), "utf-8")
    images = sources.ImageList(tmp_path / "list.txt", root="s3://data/images")
    assert shades(images, storage=storage) == list(range(len(NAMES)))


def test_presigned_urls(client):
    requests = [{"Bucket": "data", "Key": f"images/{name}"} for name in NAMES]
    records = [{"path": client.generate_presigned_url("get_object", each)} for each in requests]
    assert shades(records) == list(range(len(NAMES)))


@pytest.mark.parametrize(("bucket", "code"), [("data", "NoSuchKey"), ("none", "NoSuchBucket")])
def test_what_is_missing_is_named(storage, bucket, code):
    with pytest.raises(ar.SampleError) as caught:
        shades([{"path": f"s3://{bucket}/none.png"}], storage=storage)
    assert caught.value.path == f"s3://{bucket}/none.png"
    assert caught.value.reason == f"cannot be read: HTTP 404 Not Found ({code})"


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [("shards/s-{0..1}.tar", [0, 1]), ("shards/*.tar", [0, 1]), ("*/*/s-?.tar", [3])],
)
def test_shards(storage, pattern, labels):
    assert labels_of(sources.TarShards(f"s3://data/{pattern}", storage=storage)) == labels


@pytest.mark.parametrize(("bucket", "message"), [("data", "No shard"), ("none", "NoSuchBucket")])
def test_a_pattern_that_matches_nothing(storage, bucket, message):
    with pytest.raises(ar.ConfigError, match=message):
        sources.TarShards(f"s3://{bucket}/*.tgz", storage=storage)


def test_a_wildcard_after_the_start_of_a_name(storage):
    assert labels_of(sources.TarShards("s3://data/shards/s-*.tar", storage=storage)) == [0, 1]


@pytest.mark.parametrize("pattern", ["", "/", "/**/*.tar", "/**/", "/*/"])
def test_a_folder_with_markers_and_flags(client, storage, pattern):
    for key in ["t/", "t/a.tar/", "t/b/empty.tar/", "t/_SUCCESS", "t/b/.s.tar.crc"]:
        client.put_object(Bucket="data", Key=key, Body=b"")
    for number, key in enumerate(["t/a.tar/s.tar", "t/b/c/s.tar", "t/_temporary/0/s.tar"]):
        client.put_object(Bucket="data", Key=key, Body=shard([number]))
    assert labels_of(sources.TarShards(f"s3://data/t{pattern}", storage=storage)) == [0, 1]


def test_a_cached_shard_is_fetched_again_once_it_is_overwritten(client, storage, tmp_path):
    cached = sources.Storage(options=storage.options, cache=tmp_path)
    for label in (1, 1, 2):
        client.put_object(Bucket="data", Key="cached.tar", Body=shard([label]))
        assert labels_of(sources.TarShards("s3://data/cached.tar", storage=cached)) == [label]
    assert len(list(tmp_path.glob("*/*-0"))) >= 2


@pytest.mark.parametrize("name", NAMES)
def test_what_reaches_the_server_bears_out_its_signature(name):
    from botocore import auth, awsrequest, credentials

    keys = {"access_key_id": "dummy", "secret_access_key": SECRET, "session_token": "dummy/t=="}
    with Server() as server:
        server.files[f"data/{name}"] = shard([1])
        options = {"endpoint": server.url, "region": "north", "request_payer": True, **keys}
        records, storage = [{"path": f"s3://data/{name}"}], sources.Storage(options=options)
        with ar.Reader(records, batch_size=1, workers=0, storage=storage) as reader:
            list(reader)
    [(target, received)] = server.requests
    unsigned, _, signature = target.partition("&X-Amz-Signature=")
    query = dict(parse_qsl(unsigned.partition("?")[2]))
    assert (query["X-Amz-Security-Token"], query["X-Amz-SignedHeaders"]) == ("dummy/t==", "host")
    request = awsrequest.AWSRequest("GET", server.url + unsigned, {"host": received["Host"]})
    request.context["timestamp"] = query["X-Amz-Date"]
    signer = auth.S3SigV4QueryAuth(credentials.Credentials("dummy", SECRET), "s3", "north")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert signature == signer.signature(text, request)
