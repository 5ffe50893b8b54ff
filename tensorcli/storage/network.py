"""A job's way to remote inputs. The clients load only when the job meets a URL."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from tensorcli.core.disk import Scratch
from tensorcli.core.errors import TensorError
from tensorcli.storage.source import ByteSource, Folder

if TYPE_CHECKING:
    from tensorcli.storage.remote.session import Session


class _Access:
    def __init__(self, memory: int, scratch: Scratch, received: Callable[[int], None]) -> None:
        self._settings = (memory, scratch, received)
        self._starting = threading.Lock()
        self.session: Session | None = None

    def look_up(self, url: str) -> ByteSource | Folder | None:
        from tensorcli.storage.remote.lookup import look_up
        from tensorcli.storage.remote.session import Session

        with self._starting:
            self.session = self.session or Session(*self._settings)
        return look_up(self.session, url)


_current: ContextVar[_Access | None] = ContextVar("network", default=None)


@contextmanager
def network_access(memory: int, scratch: Scratch, received: Callable[[int], None]) -> Iterator[None]:
    """Lets this thread, and the tasks that it starts, locate URLs. `received` is told what arrives."""
    token = _current.set(access := _Access(memory, scratch, received))
    try:
        yield
    finally:
        _current.reset(token)
        if access.session is not None:
            access.session.close()


def find_remote(url: str) -> ByteSource | Folder | None:
    if (access := _current.get()) is None:
        raise TensorError(f"{url} is remote, and only an input can be", "Name a local file.")
    return access.look_up(url)
