"""A job's access to remote inputs. The HTTP clients are imported only when the job meets a URL."""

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


class Network:
    """One job's network access. `received` is called with each number of bytes that arrives."""

    def __init__(self, memory: int, scratch: Scratch, received: Callable[[int], None]) -> None:
        self._settings = (memory, scratch, received)
        self._starting = threading.Lock()
        self._session: Session | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Have URLs located through this one, in this thread and the tasks that it starts."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def look_up(self, url: str) -> ByteSource | Folder | None:
        from tensorcli.storage.remote.lookup import look_up
        from tensorcli.storage.remote.session import Session

        with self._starting:
            self._session = self._session or Session(*self._settings)
        return look_up(self._session, url)

    def close(self) -> None:
        if self._session is not None:
            self._session.close()


_current: ContextVar[Network | None] = ContextVar("network", default=None)


def find_remote(url: str) -> ByteSource | Folder | None:
    if (network := _current.get()) is None:
        raise TensorError(f"{url} is remote, and only inputs can be remote", "Name a local file.")
    return network.look_up(url)
