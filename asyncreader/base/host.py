"""What the machine and its cgroups allow."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .launcher import ranks_on_this_host

LINUX = sys.platform == "linux"
"""Elsewhere there is no memfd and no parent-death signal."""

POSIX = os.name == "posix"
"""Elsewhere no descriptor can be passed to a child, so workers are threads."""


def default_workers(root: Path = Path("/")) -> int:
    """This rank's share of the CPUs that affinity and cgroup quotas leave."""
    total = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    ranks, bound = ranks_on_this_host()
    share = min(allowed, total / ranks) if bound else allowed / ranks
    return max(1, int(min(share, _cpu_quota(root) / ranks)))


def _cpu_quota(root: Path) -> float:
    least = math.inf
    for group in _cgroups(root, "cpu"):
        words = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdecimal() for word in words):
            least = min(least, int(words[0]) / int(words[1]))
    return least


def available_memory(root: Path = Path("/")) -> float:
    """Bytes that can still be taken before the kernel starts killing; infinite if unknown."""
    machine = _table(root / "proc/meminfo")
    swap = machine.get("SwapFree", 0) * 1024
    least = machine.get("MemAvailable", math.inf) * 1024
    for group in _cgroups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
        if limit.isdecimal() and used.isdecimal():
            stat = _table(group / "memory.stat")
            reclaimable = sum(
                stat.get(f"total_{name}", stat.get(name, 0))
                for name in ("active_file", "inactive_file", "slab_reclaimable")
            )
            least = min(least, int(limit) - int(used) + reclaimable)
    return least + swap


def never_refuses_pages(fd: int) -> bool:
    """True of a memfd, unless overcommit is strict. A file on a disk may find the disk full."""
    try:
        in_memory = os.readlink(f"/proc/self/fd/{fd}").startswith("/memfd:")
    except OSError:
        return False
    return in_memory and _read(Path("/proc/sys/vm/overcommit_memory")) in ("0", "1")


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's groups and their ancestors, in both versions: hybrid hosts exist."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+):? +(\d+)", _read(path))}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
