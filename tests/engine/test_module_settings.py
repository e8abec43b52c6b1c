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
    import argparse, dataclasses, functools, threading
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
    @functools.cache
    def options():
        return Options()
    @functools.lru_cache
    def loaded():
        return {"scale": 1}
"""


def set_all(config, scale):
    config.SCALE = config.CONFIG["scale"] = config.GUARDED["scale"] = scale
    config.Options.scale = config.SETTINGS.scale = scale
    config.options().other = config.loaded()["scale"] = scale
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
        "def read(): return config.options().other",
        "from .config import loaded\ndef read(): return loaded()['scale']",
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


def test_a_script_may_hold_a_cached_function_itself(pool, modules):
    data = "import functools\nfrom . import config\nread = functools.cache(config.scale)"
    data += "\n@functools.cache\ndef times(n): return n * read()"
    config, import_data = modules(CONFIG, data)
    times, config.SCALE = import_data().times, 10
    assert values(pool, lambda sample, ctx: {"x": times(2)}) == [20]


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


FIRST_USE = {
    "an attribute": """
        class Store:
            def __init__(self): self.db, self.is_open = None, False
            def get(self):
                if not self.is_open and self.db is None:
                    self.db, self.is_open = sqlite3.connect(":memory:"), True
                return self.db
        STORE = Store()
        def read(): return STORE.get().execute("select 10").fetchone()[0]
    """,
    "a class's attribute": """
        class Store:
            db = None
            @classmethod
            def get(cls):
                if cls.db is None: cls.db = sqlite3.connect(":memory:")
                return cls.db
        def read(): return Store.get().execute("select 10").fetchone()[0]
    """,
    "an item": """
        STATE = {"db": None, "scale": 1}
        def read():
            if STATE["db"] is None: STATE["db"] = sqlite3.connect(":memory:")
            return STATE["db"].execute("select ?", [STATE["scale"]]).fetchone()[0]
        def set_up(): STATE["scale"] = 10
    """,
    "a handle beside its name": """
        NAME = DB = None
        def read(name=":memory:"):
            global NAME, DB
            if name != NAME: NAME, DB = name, sqlite3.connect(name)
            return DB.execute("select 10").fetchone()[0]
    """,
    "a handle behind a flag": """
        READY, DB = False, None
        def connect():
            global DB
            DB = sqlite3.connect(":memory:")
        def read():
            global READY
            if not READY:
                connect()
                READY = True
            return DB.execute("select 10").fetchone()[0]
    """,
    "a library behind a flag": """
        READY = False
        def read():
            global READY
            if not READY:
                mimetypes.add_type("x/10", "." + __name__[:-5])
                READY = True
            return int(mimetypes.types_map["." + __name__[:-5]][2:])
    """,
    "a table behind a flag": """
        READY, ROWS = False, []
        def read():
            global READY
            if not READY:
                ROWS.extend(range(10))
                READY = True
            return len(ROWS)
    """,
    "a text file": """
        FILE = None
        def read():
            global FILE
            FILE = FILE or open(__file__)
            return 10 * (FILE.fileno() > 0)
        def tear_down(): FILE.close()
    """,
    "a large cache": """
        CACHE = {}
        def read(key=0):
            if key not in CACHE: CACHE[key] = np.zeros(65 << 20, np.uint8)
            return 10 + CACHE[key][0]
    """,
}


@pytest.mark.parametrize("code", FIRST_USE.values(), ids=FIRST_USE)
def test_what_the_script_has_used_first_is_made_again_in_a_worker(pool, modules, code):
    head = "import mimetypes, sqlite3, numpy as np\nset_up = tear_down = lambda: None\n"
    tail = "def transform(sample, ctx): return {'x': read()}"
    data = modules("", head + textwrap.dedent(code) + tail)[1]()
    data.set_up()
    assert data.read() == 10
    assert values(pool, data.transform) == [10]
    data.tear_down()


def test_methods_that_no_code_names_get_settings_but_cause_no_refusal(pool, modules):
    data = """
        from . import config
        class Base:
            def __init__(self): self.base = config.SCALE
        class Built(Base):
            def __init__(self): super().__init__()
        def by_attribute(): return by_attribute.scale
        class Task:
            def __call__(self, sample, ctx):
                return {"x": [getattr(self, "op_%d" % len(sample))(), Built().base, by_attribute()]}
            def op_0(self): return config.CONFIG["scale"]
            def report(self): config.ARGS.acquire()
    """
    config, import_data = modules(CONFIG, data)
    set_all(config, 10)
    data, config.ARGS = import_data(), threading.Lock()
    data.by_attribute.scale = 10
    [batch] = epoch_of(ar.Reader([{}], data.Task(), batch_size=1, pool=pool))
    assert list(batch["x"][0]) == [10, 10, 10]


def test_a_large_value_or_a_file_must_be_the_one_that_a_worker_has(pool, modules):
    data = """
        import types, numpy as np
        MODEL = types.SimpleNamespace(body=np.zeros(65 << 20, np.uint8), head=np.zeros(3))
        FILE = open(__file__, "rb")
        def transform(sample, ctx): return {"x": MODEL.head[0] + FILE.closed}
    """
    data = modules("", data)[1]()
    assert values(pool, data.transform) == [0]
    data.FILE.close()
    data.MODEL.head += 1
    with open(__file__, "rb") as data.FILE, pytest.raises(ar.ConfigError) as caught:
        values(pool, data.transform)
    assert caught.match("data.MODEL is .* other numbers") and caught.match("data.FILE is")
