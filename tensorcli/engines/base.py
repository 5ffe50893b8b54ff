"""What every engine offers: tasks run in order, within the budget."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

from tensorcli.core import interrupts
from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.errors import TensorError
from tensorcli.core.resources import Resources

Item = TypeVar("Item")
Result = TypeVar("Result")
# Picklable, and safe to run twice. It returns only what pickles, or arrays of the backend it was given.
Task = Callable[[Backend, Item], Result]

# Float32 blocks of this size, and their float64 copies, stay in the processor's cache.
CACHE_ELEMENTS = 1 << 19
# At this budget or above, blocks always have the same size, so results do not depend on the budget.
STEADY_MEMORY = 256 << 20


class Pass(NamedTuple):
    """One sweep over data."""

    # For the progress bar: what is being done, and to how many bytes in all.
    label: str
    total_bytes: int
    # How many items there are.
    count_items: int
    # The most memory that one task takes, its result included.
    task_bytes: int
    # False for a pure move of bytes, which gets the host's backend on any engine.
    computes: bool = True
    # Files that the workers must be able to see.
    paths: Sequence[str] = ()


class Progress:
    """Receives the progress of every pass. This base class shows nothing."""

    @contextmanager
    def track(self, label: str, total_bytes: int) -> Iterator[Callable[[float], None]]:
        """Gives the function to call with each number of bytes done."""
        yield lambda done: None

    def received(self, count: int) -> None:
        """Called, on any thread, when bytes have come from a server."""


class Engine(ABC):
    name: str
    # Computes in the calling thread, on the arrays that tasks return.
    backend: Backend = HOST
    # Whether tasks run in this process, so that they can fill one array of `backend` together.
    shares_memory = True
    # How many tasks can run at once.
    workers: int
    # The usual size of a block, and how many blocks are worth one task.
    block_elements: int
    blocks_per_task = 16
    # The bytes that a job may hold in arrays of `backend`, over all its tasks.
    work_memory: int
    # The memory that sorting takes, as a multiple of what is sorted.
    sort_overhead = 1

    def __init__(self, resources: Resources, progress: Progress) -> None:
        self.resources = resources
        self.progress = progress
        self.workers = resources.threads
        self.work_memory = resources.memory
        # Blocks that stay on the host have this size on every engine.
        self.host_elements = max(2, CACHE_ELEMENTS * min(resources.memory, STEADY_MEMORY) // STEADY_MEMORY)
        self.block_elements = self.host_elements

    def map(self, task: Task[Item, Result], items: Iterable[Item], sweep: Pass) -> Iterator[Result]:
        """Run the task on each item, and yield the results in order. Only a few are in memory at a time."""
        with (
            self.progress.track(sweep.label, sweep.total_bytes) as advance,
            closing(self._map(task, items, sweep)) as results,
        ):
            for result in results:
                interrupts.checkpoint()
                advance(sweep.total_bytes / max(1, sweep.count_items))
                yield result

    @abstractmethod
    def _map(
        self, task: Task[Item, Result], items: Iterable[Item], sweep: Pass
    ) -> Generator[Result, None, None]:
        """The engine's part of `map`. Two may run at once, with the first giving the second its items."""

    def sort_shared(self, keys: Array) -> None:
        """Sort one long array of integers that tasks have filled, in place. Needs `shares_memory`."""
        self.backend.sort(keys)

    def explain(self, error: Exception) -> TensorError | None:
        """The error in the user's terms, if it is one that this engine's libraries raise."""
        return None

    @abstractmethod
    def settle(self) -> None:
        """Cancel the tasks of abandoned passes, and wait until none is running."""

    def close(self) -> None:
        self.settle()
