"""Notes: messages that do not stop a command. They go to the run that the calling code is a part of."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextmanager
def notes_to(listener: Callable[[str], None] | None) -> Iterator[None]:
    """Send the notes of this thread, and of the tasks that it starts, to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def note(text: str) -> None:
    if (listener := _listener.get()) is not None:
        listener(text)
