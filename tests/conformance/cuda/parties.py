"""The double's other users: torch as the consumer, and nvImageCodec on its CPU back end."""

import ctypes

import numpy as np
import torch

from .double import CONSUMERS_OWN, LEGACY, SIDE

_CPU_DEVICE = -99999
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Consumer:
    decoder_levels = (1, 0.3)  # The decoder is libjpeg-turbo here too, so only the resize differs.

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


class Codec:
    """The real module, except that images arrive late, in the double's memory."""

    def __init__(self, real, double):
        self._real, self._double = real, double
        self.decoded_pixels = 0
        self.refuses = False

    def __getattr__(self, name):
        return getattr(self._real, name)

    def Decoder(self, *, device_id, backends, **options):
        real = self._real
        assert device_id == 0 and self._double.has_context
        assert backends and all(one.backend_kind != real.BackendKind.CPU_ONLY for one in backends)
        on_cpu = [real.Backend(real.BackendKind.CPU_ONLY)]
        return _Decoder(self, real.Decoder(device_id=_CPU_DEVICE, backends=on_cpu, **options))


class _Decoder:
    def __init__(self, codec, real):
        self._codec, self._real = codec, real

    def decode(self, parts, *, params, cuda_stream):
        images = self._real.decode(parts, params=params, cuda_stream=0)
        self._codec.decoded_pixels += sum(im.height * im.width for im in images if im is not None)
        return [
            None
            if image is None or self._codec.refuses
            else _Image(self._codec._double, image, cuda_stream)
            for image in images
        ]


class _Image:
    def __init__(self, double, image, stream):
        self._double, self._stream = double, stream
        pixels = np.array(image)
        with double.lock:
            self._address = address = double.allocate(pixels.nbytes)
        double.enqueue(stream, lambda: ctypes.memmove(address, pixels.ctypes.data, pixels.nbytes))
        self.__cuda_array_interface__ = image.__array_interface__ | {"data": (address, False)}

    def __del__(self):
        double = self._double
        with double.lock:
            if not double.has_context or self._stream not in double.streams:
                double.faults.append("an image was freed without its context or its stream")
            double.free(self._address)
