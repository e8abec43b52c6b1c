"""Names what limits a reader's speed."""

from __future__ import annotations

_ADVICE = {
    "consumer": "the consumer is the bottleneck: it waited for batches {waiting:.0%} of the time",
    "workers": "the workers are the bottleneck: the consumer waited {waiting:.0%} of the time. "
    "Add workers, make the transforms cheaper, or try cache=",
    "storage": "storage is the bottleneck: workers waited for reads or the source {starved:.0%} of "
    "the time. Raise read_concurrency, or try cache=",
    "async": "an async step is the bottleneck: workers waited for it {awaiting:.0%} of the time. "
    "Raise its concurrency",
    "host": "the host's process is the bottleneck: the workers were busy {working:.0%} of the "
    "time, so more would not help. Raise batch_size, or move work from the source to a transform",
}


def verdict(waiting: float, working: float, starved: float, awaiting: float = 0) -> tuple[str, str]:
    """The bottleneck and what to say of it. Each argument is a share of the time.

    The consumer was `waiting` for a batch. The average worker was `working`. Workers were
    `starved` while reads or the source were pending and used no CPU, or
    `awaiting` an async step.
    """
    if waiting < 0.1:
        name = "consumer"
    elif working < 0.8 and awaiting > max(starved, 0.6 * waiting):
        name = "async"
    elif working < 0.8 and starved > 0.4 * waiting:
        name = "storage"
    else:
        name = "workers" if working >= 0.6 * waiting else "host"
    return name, _ADVICE[name].format(
        waiting=waiting, working=working, starved=starved, awaiting=awaiting
    )
