"""RayPool on a cluster of two nodes, with one CPU each, on this machine's loopback."""

import ipaddress
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import asyncreader as ar
from asyncreader import ops, sources
from asyncreader.pool import Worker
from asyncreader_ray import RayPool, _worker
from asyncreader_ray._actor_count import ActorCount
from tests.conformance import ROOT
from tests.conformance.ray_cluster import ENVIRONMENT, FAR
from tests.engine.support import epoch_of, is_gone, paint, records, snapshot, wait_for

RECIPE = [ops.Decode(), ops.RandomResizedCrop(224), ops.RandomFlip(), ops.Normalize(), ops.ToCHW()]


@pytest.fixture(scope="module", autouse=True)
def earlier_threads():
    """Other modules leave loaders to the garbage collector, and so their threads."""
    return set(threading.enumerate())


@pytest.fixture
def pool(cluster):
    with RayPool(2) as opened:
        yield opened


@pytest.fixture(scope="module")
def photos(reference):
    listed = sources.ImageList(reference / "data/imagenet/list.txt", reference / "data/imagenet")
    return [listed[n] for n in range(200)]


def training(photos, *more, **options):
    transforms = [*RECIPE[:3], *more, *RECIPE[3:]]
    mix = [ops.Mixup(alpha=0.4)]
    return ar.Reader(photos, transforms, batch_size=8, shuffle=True, mix=mix, **options)


def snapshots(reader):
    return [snapshot(batch) for batch in epoch_of(reader)]


@pytest.fixture(scope="module")
def expected(photos):
    return snapshots(training(photos, workers=1))


def sign(sample, ctx):
    import ray

    time.sleep(0.01)
    node = ray.get_runtime_context().get_node_id()
    return {**sample, "pid": os.getpid(), "node": node}


def actors(pool):
    """The process on each node that takes this pool's work."""
    batches = epoch_of(ar.Reader(records(32), [sign], batch_size=4, pool=pool))
    return {node: int(pid) for b in batches for node, pid in zip(b["node"], b["pid"], strict=True)}


def test_the_manuals_snippet(cluster, photos, tmp_path, monkeypatch, capsys):
    manual = (ROOT / "docs/scale-out.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "ILSVRC2012").mkdir()
    (tmp_path / "train_list.txt").write_text(f"{photos[0]['path']} 0\n" * 3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", lambda address: None)  # The fixture has connected.
    exec(code, {})
    assert capsys.readouterr().out == "(3, 3, 224, 224)\n"


def test_batches_equal_those_of_local_workers_and_pixels_travel_as_bytes(
    pool, photos, expected, monkeypatch
):
    sizes, unpack = [], _worker.unpack
    monkeypatch.setattr(_worker, "unpack", lambda got: sizes.append(got.nbytes) or unpack(got))
    assert snapshots(training(photos, pool=pool)) == expected
    assert expected[0][0]["image"][:2] == ("<f4", (8, 3, 224, 224))
    assert 1 < sum(sizes) / (len(photos) * 224 * 224 * 3) < 1.01

    def draw(sample, ctx):
        return {**sample, "draws": np.array([random.random(), np.random.random()])}

    def drawing(**options):
        return snapshots(ar.Reader(records(20), [draw], batch_size=4, **options))

    assert drawing(pool=pool) == drawing(workers=1)


def test_actors_compute_on_one_thread_stay_on_loopback_and_end_with_the_pool(
    cluster, earlier_threads
):
    def new_threads():
        return set(threading.enumerate()) - earlier_threads

    def threads(sample, ctx):
        import cv2

        return {"counts": np.array([cv2.getNumThreads(), int(os.environ["OPENBLAS_NUM_THREADS"])])}

    with RayPool(2) as pool:
        pids = actors(pool).values()
        assert len(pids) == 2
        (batch,) = epoch_of(ar.Reader(records(1), [threads], batch_size=1, pool=pool))
        assert batch["counts"].tolist() == [[1, 1]]
        for pid in pids:
            ends = [end for c in psutil.Process(pid).net_connections() for end in c[3:5] if end]
            assert ends
            assert all(ipaddress.ip_address(e.ip.removeprefix("::ffff:")).is_loopback for e in ends)
    wait_for(lambda: all(map(is_gone, pids)))
    wait_for(lambda: cluster.ray.available_resources().get("CPU") == 2)
    wait_for(lambda: not any("asyncreader" in thread.name for thread in new_threads()))


def test_a_killed_actor_is_replaced_and_changes_no_batch(pool, photos, expected):
    victim = next(iter(actors(pool).values()))
    got = []
    with training(photos, pool=pool) as reader:
        for batch in reader:
            got.append(snapshot(batch))
            if len(got) == 3:
                os.kill(victim, signal.SIGKILL)
    assert got == expected
    pids = wait_for(lambda: len(found := actors(pool)) == 2 and found).values()
    assert victim not in pids


def test_a_node_removed_mid_epoch_changes_no_batch_and_a_new_one_is_used(
    cluster, photos, expected, monkeypatch
):
    monkeypatch.setattr(Worker, "start_seconds", 0.1)  # What other workers get must not apply.
    with RayPool(2) as pool:
        before, got = actors(pool), []
        with training(photos, pool=pool) as reader:
            for batch in reader:
                got.append(snapshot(batch))
                if len(got) == 3:
                    cluster.remove_far_node()
        assert got == expected
        survivors = actors(pool)
        assert len(before) == 2
        assert len(survivors) == 1
        assert survivors.items() < before.items()
        cluster.restore()
        wait_for(lambda: len(actors(pool)) == 2)


def test_a_pool_that_loses_its_last_node_fails(cluster):
    with RayPool(1, actor_options=FAR) as pool:
        pool._opening[1]._patience_seconds = 1  # As start_timeout, too short for the first start.
        reader = ar.Reader(records(10_000), [paint], batch_size=4, pool=pool)
        with reader, pytest.raises(ar.ReaderError, match=r"no place .* 0 of 1 actors running"):
            for step, _ in enumerate(reader):
                if step == 3:
                    cluster.remove_far_node()


def test_a_pool_that_cannot_be_placed_fails(cluster):
    pool = RayPool(2, actor_options={"resources": {"absent": 1}}, start_timeout=0.5)
    with pytest.raises(ar.ReaderError, match=r"no place in the Ray cluster within 0\.5 s"), pool:
        pass


def test_errors_in_an_actor_reach_the_caller(pool):
    class Unloadable:
        def __call__(self, sample, ctx):
            return sample

        def __reduce__(self):
            return __import__, ("not_on_the_nodes",)

    with pytest.raises(ar.ConfigError, match=r"cannot load the transforms.*not_on_the_nodes"):
        epoch_of(ar.Reader(records(4), [Unloadable()], batch_size=2, pool=pool))
    with pytest.raises(ar.SampleError, match=r"sample 0.*ZeroDivisionError"):
        epoch_of(ar.Reader(records(4), [lambda s, ctx: {"n": 1 / s["n"]}], batch_size=2, pool=pool))


def test_other_library_versions_are_refused(cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import cv2\ncv2.__version__ = '1.2.3'\n")
    options = {"runtime_env": {"env_vars": {"PYTHONPATH": str(tmp_path)}}}
    refusal = pytest.raises(ar.ReaderError, match=r"has OpenCV 1\.2\.3 \(here \d")
    with refusal, RayPool(1, actor_options=options):
        pass


LEFT_OPEN = """
import itertools, sys, ray, asyncreader as ar, asyncreader_ray
ray.init(sys.argv[1], _node_ip_address="127.0.0.1", log_to_driver=False)
pool = asyncreader_ray.RayPool(1).__enter__()
reader = ar.Reader(({"n": n} for n in itertools.count()), batch_size=4, pool=pool).__enter__()
batches = iter(reader)
next(batches)
if sys.argv[2] == "disconnect":
    ray.shutdown()
    try:
        for batch in batches:
            pass
    except ar.ReaderError as error:
        print(error)
"""


@pytest.mark.parametrize(("ending", "said"), [("exit", ""), ("disconnect", "needs a connection")])
def test_a_pool_may_be_left_open(cluster, ending, said):
    command = [sys.executable, "-c", LEFT_OPEN, cluster.nodes.address, ending]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert said in done.stdout
    wait_for(lambda: cluster.ray.available_resources().get("CPU") == 2)


def test_ray_is_neither_loaded_nor_started_unasked():
    script = """
import sys, asyncreader as ar, asyncreader_ray
try:
    asyncreader_ray.RayPool(1).__enter__()
except ar.ReaderError as error:
    print(error, "ray" in sys.modules)
"""
    said = subprocess.check_output(
        [sys.executable, "-c", script], text=True, env=os.environ | ENVIRONMENT
    )
    assert "call ray.init() before" in said
    assert said.endswith("False\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"workers": None}, "workers must be"),
        ({"workers": 1, "start_timeout": 0}, "start_timeout must be"),
        ({"workers": 1, "actor_options": ["num_cpus"]}, "must be a dict"),
        ({"workers": 1, "actor_options": {"max_restarts": 3}}, "cannot set max_restarts"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ar.ConfigError, match=message):
        RayPool(**arguments)


def test_all_must_start_and_then_one_is_enough():
    actors = ActorCount(2, patience_seconds=10)
    actors.joined()
    assert actors.reason_to_give_up(0, now=9) is None
    assert "1 of 2 actors running" in actors.reason_to_give_up(0, now=11)
    actors.joined()
    actors.left(now=20)
    assert actors.reason_to_give_up(20, now=1000) is None
    actors.left(now=1000)
    assert actors.reason_to_give_up(20, now=1009) is None
    assert "0 of 2 actors running" in actors.reason_to_give_up(20, now=1011)


def test_actors_get_a_module_s_settings(pool, tmp_path, monkeypatch):
    (tmp_path / "ray_settings.py").write_text(
        "import threading\nSCALE, LOCK = 1, threading.Lock()\n"
        "def scale(sample, ctx):\n    with LOCK:\n        return {'x': SCALE}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import ray_settings

    ray_settings.SCALE = 10
    [batch] = epoch_of(ar.Reader([{}], ray_settings.scale, batch_size=1, pool=pool))
    assert batch["x"].tolist() == [10]
