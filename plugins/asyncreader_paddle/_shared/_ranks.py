"""This process's place in a job that Paddle's launcher started."""

from __future__ import annotations

import os

from asyncreader import ConfigError


def environment_count(name: str, default: int) -> int:
    """The whole number in an environment variable, read now and not at import."""
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal():
        raise ConfigError(f"The environment variable {name} must be a whole number, not {text!r}.")
    return int(text)


def rank_and_world_size() -> tuple[int, int]:
    """(0, 1) outside a distributed job."""
    rank = environment_count("PADDLE_TRAINER_ID", 0)
    world_size = max(1, environment_count("PADDLE_TRAINERS_NUM", 1))
    if rank >= world_size:
        raise ConfigError(
            f"PADDLE_TRAINER_ID is {rank}, but PADDLE_TRAINERS_NUM allows 0 to {world_size - 1}."
        )
    return rank, world_size
