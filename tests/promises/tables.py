"""Which checks run on which cases. A case is a door, a source and a pool: "local" or "ray".

A row covers the checks, doors, sources and pools that it names, and all if it names none. Names
are separated by spaces, and may have a shell's wildcards. A check's name is its test's, less
"test_".
"""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Row:
    why: str
    checks: str = "*"
    doors: str = "*"
    sources: str = "*"
    pools: str = "*"

    def covers(self, check, door, source, pool):
        columns = {"checks": check, "doors": door, "sources": source, "pools": pool}
        return all(
            any(fnmatchcase(name, pattern) for pattern in getattr(self, column).split())
            for column, name in columns.items()
        )


SHARDS = "tar* parquet* jsonl*"
STREAMS = f"{SHARDS} *stream"
REMOTE = "urls *_url"
PADDLE = "clas* ocr video paddle_tensors"
FORMING = "yielding packing buckets"
STEPS = f"awaiting {FORMING}"
READS = "a_passing_read_error_* a_missing_file_* a_stuck_read_* leaving_during_a_stuck_read_*"
REPLACE_WORKERS = "a_killed_worker_* a_sample_that_hangs_* a_sample_that_kills_* leaving_a_shared_*"
OWN_PROCESS = "a_whole_program_* workers_end_with_*"

# These fail today. They run as strict expected failures, so whoever mends one deletes its row.
KNOWN_FAILURES = []

# There is no such case, or the promise says nothing of it.
NOT_APPLICABLE = [
    Row("a service is given single records", doors="batcher", sources=STREAMS),
    Row("Paddle's configs name lists of files", doors=PADDLE, sources=f"memory {STREAMS}"),
    Row(
        "a torch data set is a list or a blocking iterable, and from_reader takes the others",
        doors="torch",
        sources=f"urls {SHARDS} async_stream",
    ),
    Row("the torch loader's workers are local", doors="torch", pools="ray"),
    Row("the torch loader takes no pool", "leaving_a_shared_*", "torch"),
    Row("a torch data set reads its own files", READS, "torch"),
    Row("a torch data set cannot reject a sample", "a_rejected_*", "torch"),
    Row(
        "an iterator that has raised cannot go on, so any error ends the pass",
        "*_fails_alone losses_are_*",
        "torch",
        "stream",
    ),
    Row("an iterable data set shares itself out", "workers_change_* ranks_*", "torch", "stream"),
    Row("a service has no epochs, ranks or state", "a_seed_* a_state_* ranks_*", "batcher"),
    Row("a service tells the caller, and keeps no count", "a_rejected_* losses_are_*", "batcher"),
    Row("a cancelled call withdraws its record (tests/service)", "a_cancelled_wait_*", "batcher"),
    Row("ranks need epoch_steps, which tests/steps gives them", "ranks_*", FORMING),
    Row("these have no files", READS, sources="memory *stream"),
    Row(
        "a pipe is refused at once, so tests/engine/test_reads.py sticks a loose file's open()",
        "*_stuck_read_*",
        sources="files",
    ),
    Row(
        "Parquet is read from its end, and a pipe has none",
        "leaving_during_a_stuck_read_*",
        sources="parquet",
    ),
    Row("these start workers of their own", f"leaving_ends_* {OWN_PROCESS}", pools="ray"),
]

# The promise holds, but the case would run no code that another does not. Each worker that a
# check starts costs more than all its passes.
SAME_BYTES = "a worker gets the same bytes from a server as from a disk"
CONVERTERS = "from_reader paddle_tensors"
ONLY_CONVERT = "these convert a reader's batches in the host, and do nothing else"
REPEATS = [
    Row("the torch loader cannot tell where a data set keeps its bytes", "*", "torch", "memory"),
    Row("the host reads, whatever the pool", READS, pools="ray"),
    Row(SAME_BYTES, sources=REMOTE, pools="ray"),
    Row(SAME_BYTES, REPLACE_WORKERS, sources=REMOTE),
    Row(
        "finding a killer takes four workers, so files stand for lists and tar for streams",
        "a_sample_that_kills_*",
        sources="memory parquet jsonl *stream",
    ),
    Row(
        "the door sees how it was left, and the source only that it was",
        "leaving_ends_as_much_* workers_end_with_*",
        sources=f"urls memory {STREAMS}",
    ),
    Row(
        "Paddle's loaders open and close their reader in one class, for which clas stands",
        "leaving_ends_as_much_* leaving_a_shared_* workers_end_with_*",
        "clas_2020 ocr video",
    ),
    Row("no dialect has a part in finding a killer", "a_sample_that_kills_*", "ocr video"),
    Row(
        "it has clas's source and operators, and differs in its order and layout only",
        f"{REPLACE_WORKERS} {OWN_PROCESS} leaving_*",
        "clas_2020",
    ),
    Row(
        "urls, tar_url, parquet and async_stream between them load every library and thread",
        "a_whole_program_*",
        f"reader batcher from_reader {PADDLE}",
        "files memory tar parquet_url jsonl* stream",
    ),
    Row(
        "steps come after the source, and tests/steps has them on streams",
        doors=STEPS,
        sources=f"urls memory {STREAMS}",
    ),
    Row(
        "a step has no part in starting or ending workers",
        f"{OWN_PROCESS} a_sample_that_kills_* leaving_ends_as_much_* leaving_a_shared_*",
        STEPS,
    ),
    Row("nor in replacing an actor", REPLACE_WORKERS, STEPS, pools="ray"),
    Row(
        "one stage forms all batches, and yielding shows how it takes stuck and lost work",
        f"{READS} a_sample_that_hangs_*",
        "packing buckets",
    ),
    Row(ONLY_CONVERT, doors=CONVERTERS, sources="memory tar_url parquet* jsonl* stream"),
    Row(ONLY_CONVERT, "a_sample_that_* a_killed_* leaving_ends_as_much_*", CONVERTERS),
    Row(ONLY_CONVERT, doors=CONVERTERS, pools="ray"),
    Row("Ray replaces an actor alike for every door", REPLACE_WORKERS, PADDLE, pools="ray"),
    Row(
        "Ray replaces an actor alike for every source",
        REPLACE_WORKERS,
        sources="memory jsonl *stream",
        pools="ray",
    ),
]
