"""Background jobs. Each kind of work has a named lane, and starting a job cancels the one in its lane."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.interrupts import Cancellation, Interrupted
from tensorcli.core.notes import notes_to
from tensorcli.engines.base import Progress
from tensorcli.ops.context import RunContext

Result = TypeVar("Result")
# Seconds to wait for a job before drawing. Most reads finish by then, which saves a flicker.
BRIEFLY = 0.025
# The most jobs of one lane that run at once, to bound memory. A cancelled job may be stuck in a read.
_AT_ONCE = 3


class BackgroundJob:
    def __init__(self, then: Callable[[Any], None], on_note: Callable[[str], None] | None) -> None:
        self.then, self.on_note = then, on_note
        self.cancellation = Cancellation()
        self.finished = threading.Event()
        self.outcome: Any = None
        self.started = self.pass_started = time.monotonic()
        # The pass under way: what it does, and how many of its bytes are done.
        self.label, self.done, self.total = "", 0.0, 0
        # The progress of the whole job, if it goes over many tensors.
        self.stage = ""

    @property
    def age(self) -> float:
        return time.monotonic() - self.started


_current: ContextVar[BackgroundJob] = ContextVar("job")


def announce(stage: str) -> None:
    _current.get().stage = stage


class JobProgress(Progress):
    """Reports the progress of each pass to the job that runs it."""

    @contextmanager
    def track(self, label: str, total_bytes: int) -> Iterator[Callable[[float], None]]:
        job = _current.get(None)
        if job is None or not total_bytes:
            yield lambda done: None
            return
        job.label, job.done, job.total, job.pass_started = label, 0.0, total_bytes, time.monotonic()

        def advance(done: float) -> None:
            job.done += done

        yield advance


class BackgroundJobs:
    """The running jobs. Only the screen's thread calls this, and results are delivered in that thread."""

    def __init__(self, run: RunContext) -> None:
        self.run = run
        self.running: dict[str, BackgroundJob] = {}
        # Called from a job's own thread when it ends, to have `collect` called.
        self.wake: Callable[[], object] = lambda: None
        self._room: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_AT_ONCE))
        self._threads: list[threading.Thread] = []

    def start(
        self,
        lane: str,
        work: Callable[[], Result],
        then: Callable[[Result | TensorError], None],
        *,
        wait: float = 0,
        on_note: Callable[[str], None] | None = None,
    ) -> None:
        """`then` is called at once if the job ends within `wait` seconds, and never if it is cancelled."""
        self.cancel(lane)
        job = self.running[lane] = BackgroundJob(then, on_note)
        thread = threading.Thread(target=self._work, args=(job, work, self._room[lane]), daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()
        if wait and job.finished.wait(wait):
            self._hand_over(lane)

    def _work(self, job: BackgroundJob, work: Callable[[], Any], room: threading.Semaphore) -> None:
        _current.set(job)
        with (
            suppress(Interrupted),
            room,
            job.cancellation.active(),
            notes_to(job.on_note),
            np.errstate(all="ignore"),
        ):
            job.cancellation.checkpoint()
            job.outcome = self.attempt(work)
            job.finished.set()
            self.wake()

    def attempt(self, work: Callable[[], Result]) -> Result | TensorError:
        """Run the work and catch its errors, so that one bad tensor cannot end the viewer."""
        try:
            return work()
        except Exception as error:
            cause = f"internal error: {type(error).__name__}: {error}"
            return self.run.explain(error) or TensorError(cause, "Please report it.")

    def _hand_over(self, lane: str) -> None:
        job = self.running.pop(lane)
        job.then(job.outcome)

    def collect(self) -> None:
        for lane, job in list(self.running.items()):
            if job.finished.is_set() and self.running.get(lane) is job:
                self._hand_over(lane)

    def cancel(self, *lanes: str) -> bool:
        """Cancel the jobs of these lanes. Returns whether there were any."""
        jobs = [self.running.pop(lane) for lane in lanes if lane in self.running]
        for job in jobs:
            job.cancellation.cancel()
        return bool(jobs)

    def close(self) -> None:
        """Gives the jobs a moment to stop before their files close. One that is stuck is left behind."""
        self.wake = lambda: None
        self.cancel(*self.running)
        deadline = time.monotonic() + 1
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
