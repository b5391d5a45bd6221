"""How many threads this process can keep busy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from anyshape.runtime.system import SYSTEM

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")

QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
"""By the hierarchy's folder, what holds a quota and then its period: in cgroups v2, and in v1."""


def usable_cores() -> int:
    """Counts the cores that the process may run on, or fewer under a container's quota."""
    return min([SYSTEM.allowed_cores() or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """Yields the quota of each group, in cores and rounded up."""
    for folder, names in _groups():
        # A group without a quota has no such files, or has "max" or -1 in them.
        with suppress(OSError, ValueError):
            words = b" ".join((folder / name).read_bytes() for name in names).split()
            quota, period = map(int, words)
            if quota > 0 and period > 0:
                yield -(-quota // period)


def _groups() -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yields the process's groups and those above. A container may see its own as the root."""
    with suppress(OSError, ValueError):
        for line in os.fsdecode(MEMBERSHIPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for hierarchy in QUOTA_FILES.keys() & controllers.split(","):
                for folder in (group, *group.parents):
                    yield CGROUPS / hierarchy / folder, QUOTA_FILES[hierarchy]
