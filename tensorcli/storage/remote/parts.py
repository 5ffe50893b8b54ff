"""The chunk files of a store that are in memory, or on their way there. The session's lock guards it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

# What a part counts as at least, which bounds the number of requests under way.
_LEAST_COST = 1 << 20
_Entry = tuple[Future[Any], int]


class HeldParts:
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
        """False if there is no room for it."""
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
