"""What a command may use: threads, memory and scratch space."""

import os
import resource
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.address import absolute
from tensorcli.core.errors import TensorError

SCRATCH_HINT = "Free some space, or choose another --scratch."


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024 or unit == "PiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}".replace(".0 ", " ")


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


def require_space(folder: str, size: int, what: str, hint: str) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise TensorError(
            f"{what} needs {format_size(size)}, and {folder} has {format_size(free)} free", hint
        )


class Scratch:
    """A private folder that is made when first needed and removed by `close`."""

    def __init__(self, parent: str | None) -> None:
        self.parent = parent
        self.folder: str | None = None
        self._count = 0

    def _make_folder(self) -> None:
        import tempfile

        with interrupts.deferred():
            try:
                self.folder = absolute(tempfile.mkdtemp(prefix="tensorcli-", dir=self.parent))
            except OSError as error:
                raise TensorError(
                    f"cannot keep scratch data in {self.parent or 'the temporary folder'}: {error.strerror}",
                    "Choose another --scratch.",
                ) from error
            interrupts.pending_clean_up.add(self.close)
        interrupts.checkpoint()

    def new_path(self, size: int = 0) -> str:
        """A name for a file of `size` bytes."""
        if self.folder is None:
            self._make_folder()
        assert self.folder is not None
        require_space(os.path.dirname(self.folder), size, "scratch data", SCRATCH_HINT)
        if 0 <= (most := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) < size:
            raise TensorError(
                f"a --scratch file of {format_size(size)} is too large for the limit of {format_size(most)}",
                "Raise `ulimit -f`.",
            )
        self._count += 1
        return os.path.join(self.folder, str(self._count))

    def close(self) -> None:
        if self.folder is not None:
            with interrupts.deferred():
                shutil.rmtree(self.folder, ignore_errors=True)
                interrupts.pending_clean_up.discard(self.close)


class Resources(NamedTuple):
    threads: int
    memory: int
    scratch: Scratch
