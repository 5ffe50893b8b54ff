"""The Dask engine: the CPU engine's tasks, in the workers of a cluster that shares the file system."""

import asyncio
import pickle
import time
from collections import deque
from collections.abc import Coroutine, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.resources import Resources
from tensorcli.engines import dask_cluster
from tensorcli.engines.base import Engine, Item, Pass, Progress, Result, Task
from tensorcli.engines.dask_worker import PickledTask, open_reply
from tensorcli.engines.registry import EngineOptions

_POLL_SECONDS = 0.2


class DaskEngine(Engine):
    name = "dask"
    shares_memory = False

    def __init__(self, scheduler: str | None, resources: Resources, progress: Progress) -> None:
        super().__init__(resources, progress)
        self._distributed = dask_cluster.import_distributed()
        self._unfinished: set[Any] = set()
        with ExitStack() as cleanup:
            cleanup.enter_context(dask_cluster.quiet())
            if scheduler is None:
                self._client = dask_cluster.start_local(resources, cleanup)
            else:
                self._client = dask_cluster.join(scheduler, cleanup)
                self._size_for_cluster()
            self._address: str = self._client.scheduler.address
            self._cleanup = cleanup.pop_all()

    def _size_for_cluster(self) -> None:
        """Each worker may use the budget, or half of its own limit if that is less."""
        budget = self.resources.memory
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise dask_cluster.no_workers(self._client.scheduler.address)
        self.workers = sum(worker["nthreads"] for worker in workers)
        self.work_memory = self.workers * min(
            min(budget, (worker["memory_limit"] or 2 * budget) // 2) // worker["nthreads"]
            for worker in workers
        )

    def _map(
        self, task: Task[Item, Result], items: Iterable[Item], sweep: Pass
    ) -> Generator[Result, None, None]:
        parcel = PickledTask(task, sweep.paths)
        window = max(1, min(2 * self.workers, self.work_memory // max(1, sweep.task_bytes)))
        pending: deque[Any] = deque()
        for item in items:
            pending.append(self._submit(parcel.call(item)))
            if len(pending) >= window:
                yield open_reply(self._reply(pending.popleft()))
        while pending:
            yield open_reply(self._reply(pending.popleft()))

    def _submit(self, call: bytes) -> Any:
        if self._client.status != "running":
            raise self._lost_scheduler()
        with interrupts.deferred():
            future = self._client.submit(pickle.loads, call, pure=False)
            self._unfinished.add(future)
        return future

    def _lost_scheduler(self) -> TensorError:
        return TensorError(
            f"the Dask scheduler at {self._address} went away, or cancelled the job",
            "Check its log, and run the command again.",
        )

    @contextmanager
    def _asking(self, request: Coroutine[Any, Any, Any]) -> Iterator[Future[Any]]:
        """Run a request on the client's thread, with our own timeout. Dask's would cancel it halfway."""
        answer = asyncio.run_coroutine_threadsafe(request, self._client.loop.asyncio_loop)
        try:
            yield answer
        except (CancelledError, OSError) as error:
            raise self._lost_scheduler() from error
        finally:
            answer.cancel()

    def _reply(self, future: Any) -> bytes:
        """Wait for one task. Dask itself would wait for ever on a cluster that has lost its workers."""
        last_staffed = time.monotonic()
        with self._asking(self._client.gather(future, asynchronous=True)) as answer:
            while not wait([answer], 5 * _POLL_SECONDS).done:
                interrupts.checkpoint()
                if self._has_workers():
                    last_staffed = time.monotonic()
                elif time.monotonic() - last_staffed > dask_cluster.PATIENCE_SECONDS:
                    raise dask_cluster.no_workers(self._address)
            reply: bytes = answer.result()
        self._unfinished.discard(future)
        return reply

    def _has_workers(self) -> bool:
        if self._client.status != "running":
            raise self._lost_scheduler()
        patience = 6 * dask_cluster.PATIENCE_SECONDS
        with self._asking(self._client.nthreads(asynchronous=True, callback_timeout=patience)) as answer:
            while not wait([answer], _POLL_SECONDS).done:
                interrupts.checkpoint()
            return bool(answer.result())

    def explain(self, error: Exception) -> TensorError | None:
        if isinstance(error, self._distributed.KilledWorker):
            return TensorError(
                "Dask workers keep dying on one task, most likely for lack of memory",
                "Check their logs, or set a smaller --memory.",
            )
        if isinstance(error, ModuleNotFoundError):
            return TensorError(f"a Dask worker lacks {error.name}", "Install it on every worker.")
        return None

    def _is_busy(self) -> bool:
        return any(not future.done() for future in self._unfinished)

    def settle(self) -> None:
        # Cancelling would only hide a task that has begun, and not stop it. There are few, so wait for them.
        with interrupts.deferred(), suppress(TensorError):
            try:
                while self._is_busy() and self._has_workers():
                    interrupts.checkpoint()
                    time.sleep(0.02)
            except interrupts.Interrupted:
                # A worker may be stuck. If it wakes, the drafts are gone, and it creates no file itself.
                deadline = time.monotonic() + dask_cluster.GRACE_SECONDS
                while self._is_busy() and time.monotonic() < deadline:
                    time.sleep(0.02)
        self._unfinished.clear()

    def close(self) -> None:
        with interrupts.deferred(), self._cleanup:
            self.settle()


def start(options: EngineOptions, resources: Resources, progress: Progress) -> DaskEngine:
    return DaskEngine(options.scheduler, resources, progress)


def describe(options: EngineOptions, resources: Resources) -> str:
    library = f"distributed {dask_cluster.import_distributed().__version__}"
    if options.scheduler is None:
        return f"{library}, a local cluster of {resources.threads} threads"
    engine = start(options, resources, Progress())
    engine.close()
    return f"{library}, {engine.workers} threads at {options.scheduler}"
