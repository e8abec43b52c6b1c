"""The statistics of batchers, pools and readers, for Prometheus."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ._batcher import Batcher
from ._reader import Reader
from .base.errors import ConfigError
from .data.histogram import Histogram
from .pool import Pool

__all__ = ["Collector"]


class _Metric(NamedTuple):
    kind: str
    name: str
    meaning: str
    value: Any  # With a `label`, a mapping from its values.
    label: str | None = None


class Collector:
    """For a registry of prometheus_client. Each keyword becomes the label `name` of its metrics."""

    def __init__(self, **named: Batcher | Pool | Reader) -> None:
        for name, each in named.items():
            if not isinstance(each, Batcher | Pool | Reader):
                raise ConfigError(f"{name} must be a Batcher, a Pool or a Reader, not {each!r}.")
        try:
            from prometheus_client import core
        except ImportError:
            raise ConfigError(
                "metrics.Collector needs prometheus_client. Install asyncreader with its "
                '`metrics` extra: pip install ".[metrics]"'
            ) from None
        self._named = named
        self._families: dict[str, Any] = {
            "counter": core.CounterMetricFamily,
            "gauge": core.GaugeMetricFamily,
            "histogram": core.HistogramMetricFamily,
        }

    def collect(self) -> list[Any]:
        families: dict[str, Any] = {}
        for owner, each in self._named.items():
            for kind, name, meaning, value, label in _metrics_of(each):
                if name not in families:
                    labels = ["name", *filter(None, [label])]
                    families[name] = self._families[kind](
                        f"asyncreader_{name}", meaning, labels=labels
                    )
                by_label: Mapping[str | None, Any] = value if label else {None: value}
                for key, one in by_label.items():
                    figures = _buckets(one) if kind == "histogram" else [float(one)]
                    families[name].add_metric([owner, *filter(None, [key])], *figures)
        return list(families.values())


def _buckets(histogram: Histogram) -> list[Any]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds[:-1]), "+Inf"]
    return [list(zip(bounds, itertools.accumulate(histogram.counts), strict=True)), histogram.total]


def _metrics_of(each: Batcher | Pool | Reader) -> Iterator[_Metric]:
    if isinstance(each, Batcher):
        prefix, rows = "batcher", _of_batcher(each)
    else:
        prefix, rows = (
            ("pool", _of_pool(each)) if isinstance(each, Pool) else ("reader", _of_reader(each))
        )
    return (row._replace(name=f"{prefix}_{row.name}") for row in rows)


def _of_batcher(batcher: Batcher) -> list[_Metric]:
    stats = batcher.stats()
    return [
        _Metric("counter", "requests", "Requests that have ended.", stats.outcomes, "outcome"),
        _Metric("gauge", "depth", "Requests in each stage.", stats.depths, "stage"),
        _Metric("histogram", "batch_size", "Rows in a call of the model.", stats.batch_sizes),
        _Metric("histogram", "seconds", "A request's time in a stage.", stats.seconds, "stage"),
        _Metric("counter", "workers_lost", "Workers that were replaced.", stats.workers_lost),
        _Metric("gauge", "stuck_calls", "Model calls that are stuck.", stats.stuck_calls),
        _Metric("gauge", "ready", "Whether it can serve requests.", stats.is_ready),
    ]


def _of_pool(pool: Pool) -> list[_Metric]:
    stats = pool.stats()
    ready, busy = stats.ready_workers, stats.busy_workers
    workers = {"busy": busy, "idle": ready - busy, "absent": stats.workers - ready}
    return [
        _Metric("gauge", "workers", "Workers in each state.", workers, "state"),
        _Metric("gauge", "waiting_jobs", "Jobs that wait for a worker.", stats.waiting_jobs),
        _Metric("counter", "jobs", "Jobs that have ended.", stats.outcomes, "outcome"),
        _Metric("histogram", "seconds", "A job's time in a stage.", stats.seconds, "stage"),
        _Metric("counter", "workers_lost", "Workers that were replaced.", stats.workers_lost),
    ]


def _of_reader(reader: Reader) -> list[_Metric]:
    stats, lost = reader.stats(), reader.failures
    samples = {"delivered": stats.samples, "failed": lost.count, "rejected": lost.rejected}
    stages = {name: stage.samples for name, stage in stats.stages.items()}
    return [
        _Metric("counter", "samples", "Samples that have ended.", samples, "outcome"),
        _Metric("counter", "batches", "Batches that were delivered.", stats.batches),
        _Metric("counter", "stage_samples", "Samples that passed a stage.", stages, "stage"),
        _Metric("counter", "wait_seconds", "The consumer's waiting.", stats.consumer_wait_seconds),
        _Metric("counter", "cache_hits", "Samples that the cache had.", stats.cache_hits),
        _Metric("counter", "workers_lost", "Workers that were replaced.", stats.workers_lost),
        _Metric("gauge", "bottleneck", "What holds it back.", {stats.bottleneck: 1}, "cause"),
    ]
