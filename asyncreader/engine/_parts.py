"""What the stages of an open reader share."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..feed._stage import DeviceStage
from ..memory import Arena
from ..pool import Session
from ._cache import Cache
from ._fetch import Fetcher
from ._finish import Finisher
from ._forecast import Forecast
from ._options import Options
from ._source import Source
from ._stats import Meter


@dataclass
class Parts:
    source: Source
    options: Options
    meter: Meter
    arena: Arena
    fetcher: Fetcher
    workers: int
    shares_memory: bool
    session: Session
    finishing: Session  # The same, unless the workers are on other machines.
    finisher: Finisher
    cache: Cache | None
    device: DeviceStage | None
    forecast: Forecast = field(default_factory=Forecast)
    spilled_bytes: int = 0  # What recent steps' collate or mix made anew.

    @property
    def chunk_rows(self) -> int:
        return self.forecast.chunk_rows(self.session.crowded)
