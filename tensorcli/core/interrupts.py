"""Stopping a run with an exception that unwinds the stack, so that temporary files are removed."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Cancellation:
    """The request to stop one run. Any thread may make it, and the run stops at its next checkpoint."""

    def __init__(self) -> None:
        # The number of the signal that asked, or 0.
        self.signal = 0
        # Clean-ups that have not run yet. A signal can arrive between an error and its clean-up, which would
        # then be skipped.
        self.pending: set[Callable[[], None]] = set()

    def cancel(self, number: int = signal.SIGINT) -> None:
        self.signal = self.signal or number

    def checkpoint(self) -> None:
        if self.signal:
            raise Interrupted(self.signal)

    def finish_clean_up(self) -> None:
        with deferred():
            for clean in list(self.pending):
                with suppress(OSError):
                    clean()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make the functions below use this cancellation, in this thread and in the tasks that it starts."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


class _Deferring(threading.local):
    depth = 0


_deferring = _Deferring()


def checkpoint() -> None:
    """Stop here if the run was cancelled."""
    if (cancellation := _current.get()) is not None:
        cancellation.checkpoint()


def promise_clean_up(clean: Callable[[], None]) -> None:
    """Have `clean` called when the run ends, unless `cleaned_up` comes first."""
    if (cancellation := _current.get()) is not None:
        cancellation.pending.add(clean)


def cleaned_up(clean: Callable[[], None]) -> None:
    if (cancellation := _current.get()) is not None:
        cancellation.pending.discard(clean)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold a signal back until the next checkpoint, for steps that must not be interrupted."""
    _deferring.depth += 1
    try:
        yield
    finally:
        _deferring.depth -= 1


def is_deferred() -> bool:
    """Whether this thread is inside `deferred`."""
    return _deferring.depth > 0
