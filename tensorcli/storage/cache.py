"""A thread-safe cache that forgets what was used longest ago."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class _Entry(Generic[Value]):
    def __init__(self, cost: int) -> None:
        self.cost = cost
        self.lock = threading.Lock()
        self.value: Value | None = None


class Cache(Generic[Value]):
    """Values belong to an owner, and go with it. The two newest stay, whatever they cost."""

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

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._cost = 0

    def drop(self, owner: Hashable) -> list[Value]:
        with self._lock:
            dropped = [self._entries.pop(key) for key in list(self._entries) if key[0] == owner]
            self._cost -= sum(entry.cost for entry in dropped)
        return [entry.value for entry in dropped if entry.value is not None]
