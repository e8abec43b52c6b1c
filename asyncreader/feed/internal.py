"""What asyncreader's other packages use of this one. None of it is public."""

from ._cuda_options import as_cuda
from ._open_device import open_device
from ._slots import SlotCollate
from ._stage import DeviceStage, NotTaken, Packing, mix_valid_rows

__all__ = [
    "DeviceStage",
    "NotTaken",
    "Packing",
    "SlotCollate",
    "as_cuda",
    "mix_valid_rows",
    "open_device",
]
