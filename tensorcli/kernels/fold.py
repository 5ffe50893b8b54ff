"""The interface of every reduction: `lift` turns a block into a state, and `merge` combines states."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from tensorcli.core.backend import Array, Backend
from tensorcli.core.regions import Region

State = TypeVar("State")


class Reducer(ABC, Generic[State]):
    """A reduction. It and its states must pickle. Blocks have at least one axis, and come in any order."""

    # Blocks are made this many times smaller, so that a reducer's many temporaries stay in cache.
    shrink = 1
    # A compiled reducer has no temporaries, so it gets larger blocks, which cost less time in Python.
    is_compiled = False
    # The blocks of each line along these axes come one after another, for reducers that keep a state per
    # line.
    along: tuple[int, ...] = ()

    @abstractmethod
    def lift(self, backend: Backend, region: Region, *blocks: Array) -> State: ...

    def lift_each(self, backend: Backend, region: Region, blocks: Sequence[Array]) -> list[State]:
        """What `lift` gives for the same region of several tensors, to the bit. Overridden for speed."""
        return [self.lift(backend, region, block) for block in blocks]

    @abstractmethod
    def merge(self, backend: Backend, first: State, second: State) -> State: ...
