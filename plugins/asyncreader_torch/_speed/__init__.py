"""Runs the costly calls of Pillow, torchvision and OpenCV in the native kernel.

Their functions are replaced while a loader runs a data set's code. Each replacement takes only the
cases in which its result is known to be the same, and passes all others on.
"""

from ._patching import WhileLoading, apply_for_good, prepare
from ._pixels import take_counts
from ._tensors import writing_to

__all__ = ["WhileLoading", "apply_for_good", "prepare", "take_counts", "writing_to"]
