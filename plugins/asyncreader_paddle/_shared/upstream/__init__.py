"""Parts that we lack, taken from the user's copy of PaddleClas, PaddleOCR or PaddleVideo."""

from ._adapters import (
    Chain,
    UpstreamCollate,
    UpstreamDataset,
    UpstreamMix,
    UpstreamSampler,
    as_upstreams,
)
from ._part import BuildEpoch, Part
from ._project import Project
from ._upstream import Upstream

__all__ = [
    "BuildEpoch",
    "Chain",
    "Part",
    "Project",
    "Upstream",
    "UpstreamCollate",
    "UpstreamDataset",
    "UpstreamMix",
    "UpstreamSampler",
    "as_upstreams",
]
