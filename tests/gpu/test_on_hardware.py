"""Needs a GPU and torch. `python -m benchmarks.gpu` runs it. It has never been run on one."""

import pytest

from .checks import Checks

pytestmark = pytest.mark.gpu


class Torch:
    def __init__(self, torch):
        self._torch = torch
        self._streams = {name: torch.cuda.Stream() for name in ("own", "side")}
        self._streams["default"] = torch.cuda.default_stream()

    def tensor(self, array, copy=None):
        tensor = self._torch.from_dlpack(array, copy=copy)
        assert tensor.device == self._torch.device("cuda:0")
        return tensor

    def read_later(self, array, stream, named=None):
        if named == -1:
            tensor = self._torch.from_dlpack(array.__dlpack__(stream=-1))
        else:
            with self._torch.cuda.stream(self._streams[named or stream]):
                tensor = self.tensor(array)
        with self._torch.cuda.stream(self._streams[stream]):
            self._torch.cuda._sleep(50_000_000)  # Cycles: tens of milliseconds.
            copy = tensor.clone()

        def result():
            self._torch.cuda.synchronize()
            return copy.cpu().numpy()

        return tensor.data_ptr(), result


@pytest.fixture
def gpu():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")
    yield Torch(torch)
    torch.cuda.synchronize()  # A kernel's fault shows here at the latest.


class TestOnHardware(Checks):
    pass
