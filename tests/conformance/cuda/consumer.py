"""torch as the double's consumer."""

import ctypes

import numpy as np
import torch

from .double import CONSUMERS_OWN, LEGACY, SIDE

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Consumer:
    def __init__(self, double):
        self._double = double

    def tensor(self, array, stream=LEGACY, copy=None):
        """Calls it as torch does. The double's memory is the host's, so torch can then read it."""
        assert array.__dlpack_device__() == (2, 0)
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
        device = (ctypes.c_int32 * 2).from_address(_pointer(capsule, b"dltensor") + 8)
        assert list(device) == [2, 0]
        device[0] = 1
        return torch.from_dlpack(capsule)

    def read_later(self, array, stream, named=None):
        """Reads on `stream`, having named that one or else `named` to DLPack."""
        handles = {"default": LEGACY, "own": CONSUMERS_OWN, "side": SIDE}
        double, handle, named = self._double, handles[stream], named or stream
        queue = double.streams[handle]
        address = self.tensor(array, handles.get(named, named)).data_ptr()
        copy = np.zeros(array.shape, array.dtype)
        double.enqueue(
            handle, lambda: ctypes.memmove(copy.ctypes.data, address, copy.nbytes), address
        )

        def result():
            with double.lock:
                queue.run_to(queue.queued)
            return copy

        return address, result
