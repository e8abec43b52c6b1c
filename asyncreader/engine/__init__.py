"""The pipeline: a file for each stage, and what the stages share."""

from ._engine import Engine, open_engine
from ._ledger import Ledger
from ._outbox import Delivery, Outbox
from ._passes import Passes, open_passes
from ._plan import PassRequest
from ._stats import Meter
from .service.meter import ServiceMeter
from .service.requests import RequestTimeout
from .service.service import Service, ServiceOptions, open_service

__all__ = [
    "Delivery",
    "Engine",
    "Ledger",
    "Meter",
    "Outbox",
    "PassRequest",
    "Passes",
    "RequestTimeout",
    "Service",
    "ServiceMeter",
    "ServiceOptions",
    "open_engine",
    "open_passes",
    "open_service",
]
