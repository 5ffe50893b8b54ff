"""The CPU engine: NumPy on a thread for each core."""

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.disk import format_size
from tensorcli.core.resources import Resources
from tensorcli.engines.base import Pass, Progress
from tensorcli.engines.registry import EngineOptions
from tensorcli.engines.threads import ThreadedEngine


def _halve(backend: Backend, keys: HostArray) -> tuple[HostArray, HostArray]:
    middle = keys.size // 2
    keys.partition(middle)
    return keys[:middle], keys[middle:]


class CpuEngine(ThreadedEngine):
    name = "cpu"

    def sort_shared(self, keys: Array) -> None:
        # Partitioning first leaves parts that the threads sort on their own, with nothing to merge.
        parts = [keys]
        # Small integers are counted, which is quicker than one partition.
        while len(parts) < self.workers and parts[0].size > self.block_elements and keys.itemsize > 2:
            sweep = Pass("partitioning", keys.nbytes, len(parts), 0)
            parts = [half for halves in self.map(_halve, parts, sweep) for half in halves]
        for _ in self.map(Backend.sort, parts, Pass("sorting", keys.nbytes, len(parts), 0)):
            pass


def start(options: EngineOptions, resources: Resources, progress: Progress) -> CpuEngine:
    return CpuEngine(resources, progress)


def describe(options: EngineOptions, resources: Resources) -> str:
    return f"NumPy, {resources.threads} threads, a budget of {format_size(resources.memory)}"
