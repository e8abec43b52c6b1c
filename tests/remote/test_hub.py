"""`hf://` URLs, against a mock of the hub. Its patterns are in test_patterns.py."""

import threading

import pytest

import asyncreader as ar
from asyncreader.sources import JSONLines
from asyncreader.storage.patterns import find_shards
from tests.remote.clients import lines, numbers
from tests.remote.hub import MockHub
from tests.remote.server import Server

REPOSITORY = "hf://datasets/owner/name"
ALL = f"{REPOSITORY}/**/*.jsonl"


@pytest.fixture(autouse=True)
def _files(hub):
    hub.files["main"] = {f"data/{n} é#%20.jsonl": lines(n) for n in range(7)}


def tokens(server):
    return {headers["Authorization"] for _, headers in server.requests}


def test_every_page_is_read_and_no_thread_is_left(hub):
    before = set(threading.enumerate())
    assert len(find_shards([ALL], None)) == 7
    assert [t.name for t in set(threading.enumerate()) - before if "asyncreader" in t.name] == []
    assert numbers(JSONLines(ALL)) == list(range(7))
    assert tokens(hub.server) == {None}


@pytest.mark.parametrize(
    ("written", "revision"),
    [("v1.0", "v1.0"), ("a%2Fb", "a/b"), *[(ref, ref) for ref in ("refs/pr/7", "refs/convert/x")]],
)
@pytest.mark.parametrize("rest", ["", "/**/*.jsonl", "/d/a@b.jsonl"])
def test_a_revision(hub, written, revision, rest):
    hub.files[revision] = {"d/a@b.jsonl": lines(9)}
    assert numbers(JSONLines(f"{REPOSITORY}@{written}{rest}")) == [9]


@pytest.mark.parametrize("url", ["hf://owner/name", "hf://models/owner/name"])
def test_the_files_of_a_model_are_records_paths_too(hub, url):
    MockHub(hub.server, hub.cdn, "models/owner/name").files["main"] = {"a.bin": b"a"}
    with ar.Reader([{"path": f"{url}/a.bin"}], batch_size=1, workers=0) as reader:
        assert [bytes(batch["data"][0]) for batch in reader] == [b"a"]


@pytest.mark.parametrize("place", ["HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH", "XDG_CACHE_HOME"])
def test_the_token_goes_to_the_hub_alone(hub, monkeypatch, tmp_path, place):
    hub.token, saved = "dummy", tmp_path / "huggingface" / "token"
    saved.parent.mkdir()
    saved.write_text("outdated" if place == "HF_TOKEN" else "dummy\n")
    values = {"HF_TOKEN": "dummy\n", "HF_HOME": saved.parent, "HF_TOKEN_PATH": saved}
    if place == "XDG_CACHE_HOME":
        monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv(place, str(values.get(place, tmp_path)))
    assert numbers(JSONLines(ALL)) == list(range(7))
    assert (tokens(hub.server), tokens(hub.cdn)) == ({"Bearer dummy"}, {None})


def test_a_page_on_another_host_gets_no_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "dummy")
    with Server() as other:
        other.guard, hub.next_pages_at = hub.server.guard, other.url
        assert len(find_shards([ALL], None)) == 7
    assert tokens(other) == {None}


def test_a_rate_limit_is_waited_out_on_the_page_where_it_strikes(hub):
    limited = 429, {"RateLimit": '"api";r=0;t=1'}, b""
    hub.server.faults["api/datasets/owner/name/tree/main"] = [None, limited]
    assert len(find_shards([ALL], None)) == 7
    assert len(hub.server.requests) == 4
    assert hub.server.times[2] - hub.server.times[1] >= 1


@pytest.mark.parametrize(
    ("pattern", "variables", "message"),
    [
        ("hf://datasets/owner/other/*", {}, r"401.*RepoNotFound.*set HF_TOKEN"),
        ("hf://datasets/owner/other/*", {"HF_TOKEN": "secret"}, "that your token gives access"),
        (f"{REPOSITORY}@v9/*", {}, "RevisionNotFound"),
        (f"{REPOSITORY}/none/*", {}, "No shard is found"),
        (f"{REPOSITORY}/../other/*", {}, "segment of dots"),
        ("hf://datasets/name/*", {}, "must have the form"),
        (ALL, {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE"),
    ],
)
def test_mistakes_are_named(monkeypatch, pattern, variables, message):
    for variable in variables.items():
        monkeypatch.setenv(*variable)
    with pytest.raises(ar.ConfigError, match=message) as caught:
        numbers(JSONLines(pattern))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("headers", "page", "message"),
    [
        ({}, b"<html>", "not a list of files"),
        ({}, b'{"error": "no"}', "not a list of files"),
        ({"Link": '<?cursor=1>; rel="next"'}, b"[]", "round in a circle"),
    ],
)
def test_a_listing_that_is_none(hub, headers, page, message):
    hub.server.guard = lambda request: (200, headers, page)
    with pytest.raises(ar.ConfigError, match=message):
        find_shards([ALL], None)
