"""The exceptions that PaddleClas programs catch by name."""

from asyncreader import ConfigError


class ModeException(ConfigError):
    """The mode is unknown, or the config has no section for it."""


class SampleNumException(ConfigError):
    """There are too few samples for one batch."""


class ShuffleSeedException(ConfigError):
    """Several trainers have no `shuffle_seed` to agree on their shards by."""
