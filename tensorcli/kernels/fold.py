"""The shape of every reduction: blocks are lifted to states, and states are merged."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from tensorcli.core.backend import Array, Backend
from tensorcli.core.regions import Region

State = TypeVar("State")


class Reducer(ABC, Generic[State]):
    """Picklable, as are its states. Blocks have at least one axis, and do not come in C order."""

    # One with many temporaries takes blocks so many times smaller, which keeps those in cache.
    shrink = 1

    @abstractmethod
    def lift(self, backend: Backend, region: Region, *blocks: Array) -> State: ...

    @abstractmethod
    def merge(self, backend: Backend, first: State, second: State) -> State: ...
