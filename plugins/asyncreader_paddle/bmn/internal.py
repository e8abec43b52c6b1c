"""What the video dialect uses of this one. None of it is public."""

from ._annotations import Annotations, segment_shares
from ._features import DecodeFeature, feature_path, usual_channels
from ._labels import ProposalLabels

__all__ = [
    "Annotations",
    "DecodeFeature",
    "ProposalLabels",
    "feature_path",
    "segment_shares",
    "usual_channels",
]
