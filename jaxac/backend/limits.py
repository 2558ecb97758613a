"""The limits that control groups and Slurm put on this process."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

CGROUP_ROOT, CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def list_memory_limits() -> list[int]:
    """Returns each limit, in bytes."""
    limits = [
        limit
        for directory in _iterate_cgroups("memory")
        for limit in _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    ]
    per_cpu = _read_variable("SLURM_MEM_PER_CPU") * _read_variable("SLURM_CPUS_ON_NODE")
    limits += [mebibytes * 2**20 for mebibytes in (_read_variable("SLURM_MEM_PER_NODE"), per_cpu)]
    return [limit for limit in limits if limit > 0]


def list_core_limits() -> list[int]:
    """Returns each limit, in cores. A fractional CPU quota is rounded up."""
    limits = [_read_variable("SLURM_CPUS_PER_TASK"), _read_variable("SLURM_CPUS_ON_NODE")]
    for directory in _iterate_cgroups("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return [limit for limit in limits if limit > 0]


def _iterate_cgroups(controller: str) -> Iterator[Path]:
    """Yields the directories of this process's groups and their ancestors, whose limits apply."""
    for line in _read_text(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2, or version 1.
            mount = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            group = PurePosixPath(name.lstrip("/"))
            yield from (mount / path for path in (group, *group.parents))


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Skips missing files, and the values "max" and -1, which mean no limit."""
    words = [word for name in names for word in _read_text(directory / name).split()]
    return [int(word) for word in words if word.isdecimal()]


def _read_text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def _read_variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0
