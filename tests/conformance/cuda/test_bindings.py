import subprocess
import sys

import pytest

from tests.conformance import ROOT


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_call_passes_through_the_real_bindings(gpu, tmp_path):
    assert run("-m", "tests.conformance.cuda.behind_bindings", tmp_path).endswith(" calls\n")


def test_double_refuses_what_the_bindings_would(double):
    with pytest.raises(TypeError):
        double.cuMemHostRegister(4096, 4096)
    with pytest.raises(AttributeError):
        double.cuMemPin(4096)


def test_no_driver_or_no_device(double):
    script = """if True:
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import asyncreader as ar
        try:
            ar.Reader([{}], batch_size=1, workers=0, device="cuda").__enter__()
        except ar.ConfigError as error:
            print(error)
    """
    reasons = ("no NVIDIA driver is installed", "there is no such device")
    assert run("-c", script).startswith(tuple(f"cuda:0 cannot be used: {r}" for r in reasons))
