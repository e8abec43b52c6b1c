"""The saved state. Every later release must open what `dump_state` writes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..base.checks import whole
from ..base.errors import ConfigError
from ._orders import BuiltInOrder, Cursor, Order
from ._streams import StreamOrder

_VERSION = 3  # 2 added "stream", and 3 changed its form.
_MEANINGS = {
    "size": "a source of another size",
    "data": "other data (the records or their order differ)",
    "seed": "another seed",
    "order": "another order",
    "epoch_size": "another epoch_size",
    "world_size": "another world size, on which a custom sampler cannot resume",
    "batch_size": "another batch size, on which a custom sampler cannot resume",
}


def dump_state(order: Order | StreamOrder, data: str, epoch: int, cursor: Cursor) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "epoch": epoch,
        "position": cursor.position,
        "steps": cursor.steps,
        **order.identity(),
        "data": data,
        **({} if cursor.stream is None else {"stream": cursor.stream}),
    }


def load_state(state: object, order: Order | StreamOrder, data: str) -> tuple[int, Cursor]:
    if not isinstance(state, Mapping) or "version" not in state:
        raise ConfigError("This is not a reader's state: pass what state_dict() returned.")
    if (version := whole("The state's version", state["version"], 1)) > _VERSION:
        raise ConfigError(
            f"The state has version {version}, from a newer asyncreader; this one reads up to "
            f"{_VERSION}."
        )
    for key, ours in {**order.identity(), "data": data}.items():
        saved = state.get(key)
        if not isinstance(saved, int | str | None) or saved != ours:
            raise ConfigError(
                f"The state was saved with {_MEANINGS[key]}: its {key} is {saved!r}, and this "
                f"reader's is {ours!r}."
            )
    epoch, position, steps = (
        whole(f"The state's {key}", state.get(key)) for key in ("epoch", "position", "steps")
    )
    if isinstance(order, BuiltInOrder) and position > order.samples:
        raise ConfigError(f"The state's position, {position}, lies past the end of the epoch.")
    return epoch, Cursor(
        position, steps, state.get("stream") if isinstance(order, StreamOrder) else None
    )
