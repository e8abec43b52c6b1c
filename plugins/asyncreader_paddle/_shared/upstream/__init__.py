"""Parts that we lack, taken from the user's copy of PaddleClas, PaddleOCR or PaddleVideo."""

from ._adapters import Adapter, Chain, UpstreamDataset, UpstreamMix
from ._part import BuildEpoch
from ._project import Project
from ._upstream import Upstream

__all__ = [
    "Adapter",
    "BuildEpoch",
    "Chain",
    "Project",
    "Upstream",
    "UpstreamDataset",
    "UpstreamMix",
]
