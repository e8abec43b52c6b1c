"""What asyncreader's other packages use of this one. None of it is public."""

from ._slots import SlotCollate
from ._stage import DeviceStage, Files, NotTaken, mix_valid_rows, open_device

__all__ = ["DeviceStage", "Files", "NotTaken", "SlotCollate", "mix_valid_rows", "open_device"]
