"""Thread-safe caches that forget what was used longest ago."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
_BYTES_FOR_A_KIND = 32 << 20


class _Entry(Generic[Value]):
    def __init__(self, cost: int) -> None:
        self.cost = cost
        self.lock = threading.Lock()
        self.value: Value | None = None


class Cache(Generic[Value]):
    """A cache whose values are dropped with their owner. The two newest always stay, whatever their size."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[Hashable, Hashable], _Entry[Value]] = OrderedDict()
        self._cost = 0
        self._lock = threading.Lock()

    def get(self, owner: Hashable, key: Hashable, make: Callable[[], Value], cost: int, budget: int) -> Value:
        """The value, which is made once however many threads want it."""
        with self._lock:
            entry = self._entries.get((owner, key))
            if entry is None:
                entry = self._entries[owner, key] = _Entry(cost)
                self._cost += cost
                while self._cost > budget and len(self._entries) > 2:
                    self._cost -= self._entries.popitem(last=False)[1].cost
            self._entries.move_to_end((owner, key))
        with entry.lock:
            if entry.value is None:
                entry.value = make()
            return entry.value

    def find(self, owner: Hashable, key: Hashable) -> Value | None:
        with self._lock:
            if (entry := self._entries.get((owner, key))) is None:
                return None
            self._entries.move_to_end((owner, key))
            return entry.value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._cost = 0

    def drop(self, owner: Hashable) -> list[Value]:
        with self._lock:
            dropped = [self._entries.pop(key) for key in list(self._entries) if key[0] == owner]
            self._cost -= sum(entry.cost for entry in dropped)
        return [entry.value for entry in dropped if entry.value is not None]


class RunCaches:
    """What the readers of one run keep for a while: open handles, decoded chunks, inflated pages.

    Its pickled copies in one process are one object, so the tasks in a worker share it too.
    """

    def __init__(self, memory: int, spill_folder: str | None, token: bytes | None = None) -> None:
        self.memory = memory
        # Where a reader may put a file that has no name; None is the temporary folder.
        self.spill_folder = spill_folder
        self._token = token or os.urandom(16)
        self._kinds: dict[str, Cache[Any]] = {}
        _alive[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.memory, self.spill_folder, self._token)

    def of(self, kind: str) -> Cache[Any]:
        return self._kinds.get(kind) or self._kinds.setdefault(kind, Cache())

    def kept(self, kind: str, owner: Hashable, key: Hashable, make: Callable[[], Value], size: int) -> Value:
        """Get or make a cached value of `size` bytes. Each kind of value has a small share of the budget."""
        value: Value = self.of(kind).get(owner, key, make, size, min(_BYTES_FOR_A_KIND, self.memory // 8))
        return value

    def clear(self) -> None:
        for cache in list(self._kinds.values()):
            cache.clear()


_alive: weakref.WeakValueDictionary[bytes, RunCaches] = weakref.WeakValueDictionary()
# A worker outlives the runs that it serves. It holds the caches of the latest between that run's tasks.
_served: list[RunCaches] = []
_serving = threading.Lock()


def _unpickled(memory: int, spill_folder: str | None, token: bytes) -> RunCaches:
    with _serving:
        if (caches := _alive.get(token)) is None:
            # While any handle on a file is left, HDF5 shares its stale metadata with new ones.
            for earlier in _served:
                earlier.clear()
            _served[:] = [caches := RunCaches(memory, spill_folder, token)]
        return caches
