"""SIGINT, SIGTERM and SIGHUP as an exception that unwinds, so that temporary files are removed."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# What must be removed, until it is. A signal can strike between an error and the clean-up of that error.
pending_clean_up: set[Callable[[], None]] = set()


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class _State:
    received = 0
    deferring = 0


def _handle(number: int, _frame: FrameType | None) -> None:
    # Only the first signal raises: a second one would cut the clean-up short.
    first = not _State.received
    _State.received = _State.received or number
    if first and not _State.deferring:
        raise Interrupted(number)


def install() -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _handle)


def received() -> int:
    """The number of the signal that came, or 0."""
    return _State.received


def checkpoint() -> None:
    """Stop here if a signal came. h5py's weak-reference callbacks can swallow the first raise."""
    if _State.received:
        raise Interrupted(_State.received)


def finish_clean_up() -> None:
    """For the end of the process: from here on no signal raises."""
    _State.deferring += 1
    for clean in list(pending_clean_up):
        with suppress(OSError):
            clean()


@contextmanager
def deferred() -> Iterator[None]:
    """Hold a signal back until the next checkpoint, for steps that must not be cut in two."""
    _State.deferring += 1
    try:
        yield
    finally:
        _State.deferring -= 1
