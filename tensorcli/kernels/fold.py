"""The shape of every reduction: blocks are lifted to states, and states are merged."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from tensorcli.core.backend import Array, Backend
from tensorcli.core.regions import Region

State = TypeVar("State")


class Reducer(ABC, Generic[State]):
    """Picklable, as are its states. Blocks have at least one axis, and do not come in C order."""

    # One with many temporaries takes blocks so many times smaller, which keeps those in cache.
    shrink = 1
    # A compiled one has none, and takes larger blocks: Python's share of the time falls with their number.
    is_compiled = False
    # One that keeps something for each line along these axes gets the blocks of a line one after another.
    along: tuple[int, ...] = ()

    @abstractmethod
    def lift(self, backend: Backend, region: Region, *blocks: Array) -> State: ...

    def lift_each(self, backend: Backend, region: Region, blocks: Sequence[Array]) -> list[State]:
        """What `lift` gives for the same region of several tensors, to the bit. Overridden for speed."""
        return [self.lift(backend, region, block) for block in blocks]

    @abstractmethod
    def merge(self, backend: Backend, first: State, second: State) -> State: ...
