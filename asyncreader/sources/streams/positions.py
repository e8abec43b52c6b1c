"""What every stream that can resume has in common.

A pass over a stream numbers its records. Between any two it can give its *position*: a little JSON,
with no record in it, from which a new pass goes on alike. A stream that is made of others puts
their positions into its own.

Positions are taken only now and then. Whoever needs a record that lies past one opens the stream
there and pulls the records between as not `wanted`, so that the stream need not read them.
"""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from ...base.errors import ConfigError, ReaderError
from ...data.context import Context

if TYPE_CHECKING:
    from .members import Member

ENDS_EARLY = "The stream ends before the place at which the state was saved, so its data differ."


class Progress:
    """How far one pass has come."""

    wanted = True
    """Whoever pulls sets it. A record that is not wanted may be an empty dict."""

    def position(self) -> Any:
        return None

    def replay_from(self, earlier: Any) -> Any:
        """An earlier position (None is the start), with what helps to pull from there to here."""
        return earlier


@dataclass
class OwnStates:
    """Of the user's streams that have a state. A round of one begins where its last was left."""

    at_start: dict[Member, Any] = field(default_factory=dict)  # Of their present rounds.
    left: dict[Member, Any] = field(default_factory=dict)
    running: dict[Member, Progress] = field(default_factory=dict)

    def latest(self, member: Member) -> Any:
        return self.running[member].position() if member in self.running else self.left.get(member)


@dataclass(frozen=True)
class Reading:
    """What a pass is asked for. The streams inside it are asked for the same."""

    epoch: int
    seed: int
    rank: int = 0
    world_size: int = 1  # Above 1, the pass gives only this rank's records.
    sized: bool = False  # The reader's `epoch_size` ends it, perhaps before the stream's end.
    tracked: bool = False  # Its position will be asked for.
    wants_files: bool = False  # The transforms decode "data" themselves.
    own_states: OwnStates = field(default_factory=OwnStates)

    def key(self, *own: int | str) -> tuple[int | str, ...]:
        """For random draws."""
        ranks = (self.rank,) if self.world_size > 1 else ()
        return (*own, self.seed, self.epoch, *ranks)


class Resumable(abc.ABC):
    """A stream of ours."""

    _members: Sequence[Member] = ()
    _shard_count = 0

    @abc.abstractmethod
    def _open(self, reading: Reading, position: Any) -> tuple[Any, Progress]:
        """An iterator, blocking or async, from `position` or the start. It reads nothing yet."""

    @abc.abstractmethod
    def _identity(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same."""

    def _check(self, saved: Mapping[str, Any]) -> None:
        check_identity(saved, self._identity())


class DataChanged(ConfigError):
    """What is read after a resume is not what was read before it."""


class Unsaved:
    """Stands in a position for what could not be saved. Only asking for the state fails."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise ReaderError(f"This reader has no state: {self._reason}")


def check_identity(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    for key, value in ours.items():
        if saved.get(key) != value:
            raise ConfigError(
                f"The state was saved with another {ours['kind']} in the stream: its {key} is "
                f"{saved.get(key)!r}, and this reader's is {value!r}."
            )


def draws(key: Sequence[int | str], first: int) -> Iterator[float]:
    """Uniform numbers in [0, 1), drawn many at a time because one alone costs a microsecond."""
    rng: Any = Context(*key).rng
    rng.bit_generator.advance(first)
    while True:
        yield from rng.random(256).tolist()
