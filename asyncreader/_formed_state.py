"""The part of a reader's state that is there if batches are formed after the steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._options import Options
from .base.errors import ConfigError
from .core.forming import FormingMark
from .order import FormingPlace


def dump_forming(options: Options, place: FormingPlace | None, first_batch: int) -> dict[str, Any]:
    if not options.forms_batches:
        return {}
    listed = place and [first_batch, *place[:4], *map(list, place[4:])]
    return {"forming": {**_identity(options), "place": listed}}


def own_forming(options: Options, states: list[Any]) -> tuple[list[Any], FormingPlace | None, int]:
    """The states that bear on this rank, its place, and the number of its epoch's first batch."""
    if not all(isinstance(state, Mapping) for state in states):
        return states, None, 0  # Loading them says what is wrong.
    saved, ours = [state.get("forming") for state in states], _identity(options)
    if any((each is not None) != options.forms_batches for each in saved):
        raise ConfigError(
            "The state is of a reader that formed its batches otherwise: only one of the two has "
            "batching= or a step that yields."
        )
    try:
        if not options.forms_batches or not any(each["place"] for each in saved):
            return states, None, 0
        own = next((n for n, each in enumerate(saved) if each["rank"] == options.rank), 0)
        for key, value in ours.items():
            if saved[own][key] != value:
                raise ConfigError(
                    f"The state was saved with another {key}: {saved[own][key]!r}, and this "
                    f"reader's is {value!r}. Where batches are formed after the steps, each rank "
                    "resumes from its own state, with the same options."
                )
        first_batch, first_epoch, batches, position, told, mark, failed = saved[own]["place"]
        numbers = first_batch, first_epoch, batches, position, told, *mark, *failed
        if len(mark) != len(FormingMark._fields) or not all(
            type(number) is int and number >= 0 for number in numbers
        ):
            raise ValueError
    except ConfigError:
        raise
    except (LookupError, TypeError, ValueError):
        raise ConfigError("The state is damaged: pass what state_dict() returned.") from None
    place = FormingPlace(first_epoch, batches, position, told, tuple(mark), tuple(failed))
    return [states[own]], place, first_batch


def _identity(options: Options) -> dict[str, Any]:
    return {
        "world_size": options.world_size,
        "rank": options.rank,
        "batching": options.batching and repr(options.batching),
        "batch_size": options.most_rows,
        "epoch_steps": options.epoch_steps,
    }
