"""What a job's launcher says, in environment variables, about this process's place in it."""

from __future__ import annotations

import os
import re
import sys

from .errors import ConfigError

_MPI = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
)
_MPI_LOCAL_SIZES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "HOROVOD_LOCAL_SIZE",
)
_LOCAL_RANKS = (  # Innermost launchers first.
    "LOCAL_RANK",
    "FLAGS_selected_gpus",  # Paddle's launcher names each rank's device.
    "PADDLE_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "HOROVOD_LOCAL_RANK",
    "SLURM_LOCALID",
)
_WAY_OUT = (
    "shard=True cannot work here: pass rank= and world_size=, or shard=False to read all the data "
    "in this process."
)


def launcher_rank() -> tuple[int, int]:
    """Rank and world size. The innermost launcher wins: torchrun often runs under Slurm."""
    torch = _pair("RANK", "WORLD_SIZE")
    other = _pair("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM") or next(
        filter(None, (_pair(*names) for names in _MPI)), None
    )
    local = _number("LOCAL_RANK")
    if torch and other and other[1] > torch[1] and "TORCHELASTIC_RUN_ID" not in os.environ:
        return other  # RANK counts the machines, as under Kubernetes.
    if torch and local is not None and local > torch[0]:
        raise ConfigError(
            f"LOCAL_RANK={local} is above RANK={torch[0]}, so RANK does not number this process. "
            f"{_WAY_OUT}"
        )
    return torch or other or _process_group() or _lightning(local) or _slurm() or _alone()


def local_device() -> int:
    """The number of this rank's GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible.strip() and "," not in visible:  # The launcher shows each rank only its own.
        return 0
    # A script may have chosen one with torch.cuda.set_device, as under torch's `spawn`.
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized() and (chosen := int(cuda.current_device())):
        return chosen
    return next((number for number in map(_number, _LOCAL_RANKS) if number is not None), 0)


def ranks_on_this_host() -> tuple[int, bool]:
    """How many there are, and whether their launcher usually binds each to CPUs of its own."""
    if count := _number("LOCAL_WORLD_SIZE") or _number("PADDLE_LOCAL_SIZE"):
        return count, False
    if endpoint := os.environ.get("PADDLE_CURRENT_ENDPOINT"):
        peers = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        hosts = [peer.rpartition(":")[0] for peer in peers]
        return max(1, hosts.count(endpoint.rpartition(":")[0])), False
    if count := next(filter(None, map(_number, _MPI_LOCAL_SIZES)), None):
        return count, True
    # The form is "4(x2),3": four tasks on each of two nodes, then three.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node = _number("SLURM_NODEID") or 0
    return max(1, counts[node]) if node < len(counts) else 1, True


def _process_group() -> tuple[int, int] | None:
    """torch's `spawn` sets no variables."""
    group = sys.modules.get("torch.distributed")
    if group is None or not group.is_available() or not group.is_initialized():
        return None
    return group.get_rank(), group.get_world_size()


def _lightning(local: int | None) -> tuple[int, int] | None:
    """Its own launcher numbers the machines and the processes on each, but sets no RANK."""
    size, node = _number("WORLD_SIZE"), _number("NODE_RANK")
    if size is None or node is None or local is None:
        return None
    each = _number("LOCAL_WORLD_SIZE")
    if (node and each is None) or (rank := node * (each or 0) + local) >= size:
        raise ConfigError(
            f"NODE_RANK={node}, LOCAL_RANK={local} and WORLD_SIZE={size} do not give a rank. "
            f"{_WAY_OUT}"
        )
    return rank, size


def _slurm() -> tuple[int, int] | None:
    if step := _pair("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"):
        return step
    job = _pair("SLURM_PROCID", "SLURM_NTASKS")
    in_batch_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    # sbatch runs its script once, whatever number of tasks it has reserved.
    return None if job and job[0] == 0 and in_batch_script else job


def _alone() -> tuple[int, int]:
    if (size := _number("WORLD_SIZE") or 1) > 1:
        raise ConfigError(f"WORLD_SIZE={size} is set, but no variable gives the rank. {_WAY_OUT}")
    return 0, 1


def _pair(rank_name: str, size_name: str) -> tuple[int, int] | None:
    if rank_name not in os.environ or size_name not in os.environ:
        return None
    if not os.environ[rank_name] + os.environ[size_name]:  # As a container passes on unset ones.
        return None
    rank, size = _number(rank_name), _number(size_name)
    if rank is None or size is None or rank >= size:
        raise ConfigError(
            f"{rank_name}={os.environ[rank_name]!r} and {size_name}={os.environ[size_name]!r} are "
            f"not a rank and a larger world size. {_WAY_OUT}"
        )
    return rank, size


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None
