"""What the remote inputs of one job share: connections, threads, and all that has been learnt or fetched."""

import os
import resource
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import Any, TypeVar

from tensorcli.core import interrupts
from tensorcli.core.disk import Scratch
from tensorcli.storage.remote.client import Client
from tensorcli.storage.remote.prefetch import Prefetcher
from tensorcli.storage.remote.range_cache import RangeCache

# The least that a part counts against the budget, which limits the number of requests under way.
_LEAST_COST = 1 << 20
_Entry = tuple[Future[Any], int]


class PartCache:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        # Those that the job has yet to ask for, and those that it may ask for again.
        self._awaited: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._taken: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._awaited_cost = self._taken_cost = 0

    def clear(self) -> None:
        self._awaited.clear()
        self._taken.clear()

    def prefetch(self, key: Hashable, size: int, start: Callable[[], Future[Any]]) -> bool:
        """Start fetching a part. Returns False if there is no room for it."""
        if key in self._awaited or key in self._taken:
            return True
        if self._awaited_cost + (cost := max(size, _LEAST_COST)) > self._budget:
            return False
        self._awaited[key] = (start(), size)
        self._awaited_cost += cost
        return True

    def take(self, key: Hashable, size: int, start: Callable[[], Future[Any]]) -> Future[Any]:
        if key in self._awaited:
            future, size = self._awaited.pop(key)
            self._awaited_cost -= max(size, _LEAST_COST)
        elif key in self._taken:
            future, size = self._taken.pop(key)
            self._taken_cost -= size
            if future.done() and future.exception() is not None:
                future = start()
        else:
            future = start()
        self._taken[key] = (future, size)
        self._taken_cost += size
        while self._taken_cost > self._budget // 5 and len(self._taken) > 2:
            self._taken_cost -= self._taken.popitem(last=False)[1][1]
        return future


Result = TypeVar("Result")

# Only a listing of many small headers uses so many. Long transfers are bounded by the memory that they hold.
_MOST_CONNECTIONS = 128
_MOST_AHEAD_BYTES = 80 << 20
_POLL_SECONDS = 0.1


class Session:
    """Its pickled copies in one process are one object, so the tasks in a worker share it too.

    Requests run on its own threads, and callers only wait, so that a silent server cannot delay Ctrl-C.
    """

    def __init__(
        self,
        memory: int,
        scratch: Scratch | None,
        received: Callable[[int], None] = lambda count: None,
        token: bytes | None = None,
    ) -> None:
        """`scratch` is None in a worker. `received` is told of each number of bytes that arrives."""
        self.token, self.received = token or os.urandom(16), received
        self._memory, self._scratch = memory, scratch
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        connections = (
            min(_MOST_CONNECTIONS, max(2, descriptors // 4)) if descriptors > 0 else _MOST_CONNECTIONS
        )
        self.client = Client(connections)
        self._threads = ThreadPoolExecutor(connections, "tensorcli-remote")
        self.ahead_bytes = min(_MOST_AHEAD_BYTES, memory // 3)
        # Guards the next three.
        self.lock = threading.RLock()
        self.held = RangeCache(self.ahead_bytes // 5)
        self.prefetcher = Prefetcher(self.held, self.ahead_bytes)
        self.parts = PartCache(self.ahead_bytes)
        # The last failure to read each file, for a library that may have swallowed it.
        self.failures: dict[Hashable, Exception] = {}
        self._learnt: dict[Hashable, Future[Any]] = {}
        self._unnamed_files = ExitStack()
        _alive[self.token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._memory, self.token)

    def start(self, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Run work on the session's threads. It must not wait for other such work, which could deadlock."""
        # The copied context lets it reach the run's notes and cancellation.
        with interrupts.deferred():
            return self._threads.submit(copy_context().run, work, *arguments)

    def wait(self, futures: Iterable[Future[Any]]) -> None:
        """Wait until all are done, or one has failed."""
        pending = set(futures)
        while pending:
            interrupts.checkpoint()
            done, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
            for future in done:
                future.result()

    def learning(self, question: Hashable, work: Callable[[], Result]) -> Future[Result]:
        """Start work whose result is cached for the job. A failure is not cached."""
        with self.lock:
            known = self._learnt.get(question)
            if known is None or (known.done() and known.exception() is not None):
                known = self._learnt[question] = self.start(work)
            return known

    def result(self, future: Future[Result]) -> Result:
        if not future.done():
            self.wait([future])
        return future.result()

    def learn(self, question: Hashable, work: Callable[[], Result]) -> Result:
        return self.result(self.learning(question, work))

    def known(self, question: Hashable) -> Any:
        """What has been learnt already, or None."""
        found = self._learnt.get(question)
        return found.result() if found is not None and found.done() and not found.exception() else None

    def scratch_path(self, size: int) -> str:
        with self.lock:
            if self._scratch is not None:
                return self._scratch.new_path(size)
            # Nothing tells a worker that the job is over, so its file has no name to leave behind.
            return f"/dev/fd/{self._unnamed_files.enter_context(tempfile.TemporaryFile()).fileno()}"

    def close(self) -> None:
        self.client.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self.lock, suppress(OSError):
            self._scratch = None
            self._learnt.clear()
            self.prefetcher.clear()
            self.held.clear()
            self.parts.clear()
            self._unnamed_files.close()


_alive: weakref.WeakValueDictionary[bytes, Session] = weakref.WeakValueDictionary()
# A worker outlives the jobs that it serves. It holds the session of the latest between that job's tasks.
_served: list[Session] = []
_serving = threading.Lock()


def _unpickled(memory: int, token: bytes) -> Session:
    with _serving:
        if (session := _alive.get(token)) is None:
            _served[:] = [session := Session(memory, None, token=token)]
        return session
