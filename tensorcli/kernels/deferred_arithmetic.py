"""Arithmetic in float64 between a float32 block and numbers for its rows or columns, as in a layer norm.

The steps are put off until their result is needed. One compiled pass then gives the bits that NumPy would.
"""

import itertools
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.compiled.library import element_type, run_rows, struct
from tensorcli.core.dtypes import FLOAT64, DType
from tensorcli.kernels.primitives import are_long_float32_rows

ACTIONS = ("add", "subtract", "multiply", "true_divide")
_MOST_LINKS = 6


class _Link(NamedTuple):
    action: int
    is_by_column: bool
    numbers: HostArray


class Chain(NamedTuple):
    block: HostArray
    links: tuple[_Link, ...] = ()

    @staticmethod
    def of(block: HostArray) -> "Chain | None":
        return Chain(block) if are_long_float32_rows(block) else None

    def then(self, action: str, operand: HostArray) -> "Chain | None":
        """None unless the operand is the same along each row, or the same for all rows."""
        shape, is_by_column = self.block.shape, operand.shape[-1] > 1
        if len(self.links) == _MOST_LINKS or (is_by_column and operand.size > shape[-1]):
            return None
        numbers = operand if is_by_column else np.broadcast_to(operand, (*shape[:-1], 1))
        link = _Link(ACTIONS.index(action), is_by_column, numbers.astype(FLOAT64).reshape(-1))
        return Chain(self.block, (*self.links, link))

    def computed(self, dtype: DType) -> tuple[HostArray, bool]:
        """The values, rounded once to a float type, and whether any lay beyond its finite range."""
        block, length = self.block, self.block.shape[-1]
        actions, by_column, numbers = zip(*self.links, strict=True)
        starts = (0, *itertools.accumulate(map(len, numbers[:-1])))
        job = struct("ChainJob")(element_type(dtype), length, len(actions), actions, starts, by_column)
        result = np.empty(block.shape, dtype)
        tallies = run_rows("chain", job, block, np.concatenate(numbers), result, block.size // length)
        return result, bool(tallies.any())
