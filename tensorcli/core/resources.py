"""What a command may use: threads, memory and scratch space."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tensorcli.core.disk import Scratch


def _cgroup_values(name_v2: str, controller: str, name_v1: str) -> Iterator[list[str]]:
    """The words of one limit, for this process's control group and each one above it."""
    lines: list[str] = []
    with suppress(OSError), open("/proc/self/cgroup") as listing:
        lines = listing.read().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        parts = group.strip("/").split("/") if group.strip("/") else []
        for depth in range(len(parts) + 1):
            path = os.path.join(
                "/sys/fs/cgroup", controllers, *parts[:depth], name_v1 if controllers else name_v2
            )
            with suppress(OSError), open(path) as limit:
                yield limit.read().split()


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for quota, *period in _cgroup_values("cpu.max", "cpu", "cpu.cfs_quota_us"):
        if quota.isdigit():
            count = min(count, -(-int(quota) // int(period[0] if period else 100_000)))
    return count


def available_memory() -> int:
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError), open("/proc/meminfo") as table:
        available = next((int(row.split()[1]) << 10 for row in table if "MemAvailable" in row), available)
    limits = _cgroup_values("memory.max", "memory", "memory.limit_in_bytes")
    return min([available, *(int(words[0]) for words in limits if words[0].isdigit())])


class Resources(NamedTuple):
    threads: int
    memory: int
    scratch: Scratch
