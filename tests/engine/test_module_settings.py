"""What a script has put into a module of its own reaches the workers, or entering refuses."""

import argparse
import asyncio
import importlib
import itertools
import sys
import textwrap
import threading
import types

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import sources

from .support import epoch_of

_numbers = itertools.count()


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Makes `config` and `data` in a new package, since the shared workers keep their imports."""
    name = f"project_{next(_numbers)}"
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / name).mkdir()

    def make(config, data):
        for module, text in {"__init__": "", "config": config, "data": data}.items():
            (package / f"{module}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        return importlib.import_module(f"{name}.config"), lambda: importlib.import_module(
            f"{name}.data"
        )

    yield make
    for module in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[module]


CONFIG = """
    import argparse, dataclasses, threading
    SCALE, CONFIG, ARGS, HOOK = 1, {"scale": 1}, None, lambda: 1
    GUARDED = {"scale": 1, "lock": threading.Lock()}
    class Options:
        scale = 1
    @dataclasses.dataclass
    class Settings:
        scale: int = 1
        lock: object = dataclasses.field(default_factory=threading.Lock)
    SETTINGS = Settings()
    def scale():
        return SCALE
"""


def set_all(config, scale):
    config.SCALE = config.CONFIG["scale"] = config.GUARDED["scale"] = scale
    config.Options.scale = config.SETTINGS.scale = scale
    config.ARGS, config.HOOK = argparse.Namespace(scale=scale), lambda: scale


def values(pool, transform):
    return epoch_of(ar.Reader([{}], transform, batch_size=1, pool=pool))[0]["x"].tolist()


@pytest.mark.parametrize(
    "data",
    [
        "def read(): return config.SCALE",
        "def read(): return config.CONFIG['scale']",
        "def read(): return config.GUARDED['scale']",
        "def read(): return config.Options.scale",
        "def read(): return config.SETTINGS.scale",
        "def read(): return config.ARGS.scale",
        "def read(): return config.HOOK()",
        "def read(): return config.scale()",
        "def read(): return getattr(config, 'scale'.upper())",
        "def read(): return [config.SCALE for _ in 'a'][0]",
        "def read(scale=config.SCALE, unset=object()): return scale",
        "from .config import CONFIG, SCALE\ndef read(): return min(SCALE, CONFIG['scale'])",
        "def read():\n    from .config import SCALE\n    return SCALE",
        "import functools\n@functools.cache\ndef read(): return config.SCALE",
        "class R:\n    def __init__(self): self.x = config.SCALE\ndef read(): return R().x",
    ],
)
def test_a_setting_reaches_the_workers_however_it_is_read(pool, modules, data):
    tail = "\ndef transform(sample, ctx): return {'x': read()}"
    config, import_data = modules(CONFIG, f"from . import config\n{data}{tail}")
    set_all(config, 10)
    assert values(pool, import_data().transform) == [10]


DOORS = """
    from . import config
    class Scaled:
        def __len__(self): return 1
        def __getitem__(self, index): return {"x": config.SCALE}
    def transform(sample, ctx): return {"x": config.SCALE}
    def collate(samples): return {"x": config.SCALE}
"""


def test_it_reaches_data_sets_collates_mixes_closures_and_batchers(pool, modules):
    config, import_data = modules(CONFIG, DOORS)
    data, config.SCALE = import_data(), 10
    for source, options in [
        (sources.Dataset(data.Scaled()), {}),
        ([{}], {"collate": data.collate}),
        ([{}], {"mix": data.transform}),
        ([{}], {"transforms": lambda sample, ctx: {"x": config.scale()}}),
    ]:
        assert epoch_of(ar.Reader(source, batch_size=1, pool=pool, **options))[0]["x"] == 10
    with ar.Batcher(lambda batch: batch["x"], data.transform, pool=pool) as batcher:
        assert asyncio.run(batcher.submit({})) == 10


def test_readers_on_one_pool_each_keep_what_they_were_entered_with(pool, modules):
    config, import_data = modules(CONFIG, DOORS)
    first, second = (
        ar.Reader([{}] * 40, import_data().transform, batch_size=1, pool=pool) for _ in "ab"
    )
    config.SCALE = 10
    with first:
        config.SCALE = 1
        with second:
            pairs = {(a["x"][0], b["x"][0]) for a, b in zip(first, second, strict=True)}
    assert pairs == {(10, 1)}


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("ARGS", threading.Lock, "ARGS is lock here but NoneType"),
        ("CONFIG", lambda: {"scale": threading.Lock()}, r"CONFIG\['scale'\] is lock"),
        ("ARGS", lambda: np.zeros(65 << 20, np.uint8), "ARGS is ndarray.*over 64 MiB"),
    ],
)
def test_entering_names_a_setting_that_cannot_be_sent(pool, modules, name, value, named):
    data = "from . import config\ndef read(sample, ctx): return [config.ARGS, config.CONFIG]"
    config, import_data = modules(CONFIG, data)
    setattr(config, name, value())
    reader = ar.Reader([{}], import_data().read, batch_size=1, pool=pool)
    with pytest.raises(ar.ConfigError, match=rf"config\.{named}"), reader:
        pass


def test_what_is_no_setting_stays_each_process_s_own(pool, modules):
    data = """
        import os, threading, numpy as np
        MODEL, LAZY, HANDLES, UNSET = None, None, {}, object()
        RNG = np.random.default_rng()
        def handle():
            global LAZY
            LAZY = LAZY or threading.Lock()
            return LAZY, HANDLES.setdefault("file", threading.Lock())
        def transform(sample, ctx, given=UNSET):
            handle()
            return {"x": [given is UNSET, globals()["model".upper()] is None, RNG.random()]}
    """
    data = modules("", data)[1]()
    data.handle()
    data.MODEL = types.SimpleNamespace(lock=threading.Lock())
    [batch] = epoch_of(ar.Reader([{}], data.transform, batch_size=1, pool=pool))
    assert batch["x"][0][:2] == [True, True] and batch["x"][0][2] != data.RNG.random()
