import pytest

from asyncreader import ConfigError
from asyncreader.sources import Storage
from asyncreader.storage.urls import is_url, redact


def test_urls_are_told_from_paths():
    assert all(map(is_url, ["http://a/b", "HTTPS://a/b", "s3://a/b", "gs://a/b", "az://a/b"]))
    assert not any(map(is_url, ["", "a.jpg", "http.jpg", "s3:/a", "copy/http://a", "C://a.jpg"]))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://h/a.jpg?X-Amz-Signature=ab%2F&b=c", "https://h/a.jpg"),
        ("https://me:pw@h:80/a.jpg", "https://h:80/a.jpg"),
        ("https://token@h/a.jpg", "https://h/a.jpg"),
        ("https://me:p@w@h/a.jpg", "https://h/a.jpg"),
        ("https://me:p/w?x@h/a.jpg?sig=1", "https://h/a.jpg"),
        ("https://h/a b.jpg?sig=1", "https://h/a b.jpg"),
        ("https://h?mail=a@b&sig=1", "https://h"),
        ("https://h:80/a@2x.jpg?mail=a@b&sig=1", "https://h:80/a@2x.jpg"),
        ("from 'http://u:p@a/b?s=1', to (s3://c/d?t=2).", "from 'http://a/b', to (s3://c/d)."),
        ("what?.jpg, by me@home", "what?.jpg, by me@home"),
    ],
)
def test_redact(text, shown):
    assert redact(text) == shown


def test_storage_shows_no_values_and_is_frozen():
    options = {"secret_access_key": "hunter2"}
    storage = Storage(options=options, client_options={"default_headers": {"X-Key": "hunter2"}})
    options.clear()
    assert "secret_access_key" in repr(storage)
    assert "hunter2" not in repr(storage)
    with pytest.raises(AttributeError):
        storage.retries = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"timeout": 0}, "timeout"),
        ({"timeout": None}, "timeout"),
        ({"retries": -1}, "retries"),
        ({"options": "region"}, "must be a dict"),
        ({"options": {"access_key_id": None}}, "'access_key_id' is None"),
        ({"options": {"session_token": "abc\n"}}, "white space"),
        ({"options": {"endpoint": "localhost:9000"}}, "http://"),
    ],
)
def test_storage_refuses(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Storage(**arguments)
