"""Running tasks on threads of this process."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.resources import Resources
from tensorcli.engines.base import Engine, Item, Pass, Progress, Result, Task

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


def keep_freed_blocks() -> None:
    """Have the allocator reuse the buffers of freed blocks, which are still in cache.

    glibc maps and unmaps every large buffer, at a page fault for each 4 KiB, until it has seen one of
    that size freed. After this it serves smaller ones from each thread's own heap.
    """
    np.empty(16 << 20, np.uint8)


class ThreadedEngine(Engine):
    def __init__(self, resources: Resources, progress: Progress) -> None:
        super().__init__(resources, progress)
        self._pool: ThreadPoolExecutor | None = None
        keep_freed_blocks()

    def _run(self, task: Task[Item, Result], item: Item, sweep: Pass) -> Result:
        """Run one task in the current thread."""
        with np.errstate(all="ignore"):
            return task(self.backend, item)

    def _lanes(self, sweep: Pass) -> int:
        """How many tasks of this pass may run at once."""
        return max(1, min(self.workers, self.work_memory // max(1, sweep.task_bytes)))

    def _submit(self, call: Callable[..., Result], *arguments: Any) -> "Future[Result]":
        if self._pool is None:
            # Imported here because it loads `logging`, which small jobs need not wait for.
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.workers, "tensorcli")
        # The copied context lets the task reach its run's notes and cancellation.
        with interrupts.deferred():
            return self._pool.submit(copy_context().run, call, *arguments)

    def _map(
        self, task: Task[Item, Result], items: Iterable[Item], sweep: Pass
    ) -> Generator[Result, None, None]:
        lanes = self._lanes(sweep)
        if lanes == 1 or sweep.count_items <= 1:
            for item in items:
                yield self._run(task, item, sweep)
            return
        # With memory to spare, tasks queue behind the running ones so that no thread waits for this one.
        window = max(lanes, min(2 * lanes, self.work_memory // max(1, sweep.task_bytes)))
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(self._submit(self._run, task, item, sweep))
                if len(pending) >= window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def settle(self) -> None:
        if self._pool is not None:
            with interrupts.deferred():
                self._pool.shutdown(cancel_futures=True)
                self._pool = None
