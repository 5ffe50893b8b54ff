"""Small steps that kernels share, with the forms that are fastest in NumPy."""

import math
from typing import Any

import numpy as np

from tensorcli.core.backend import Array
from tensorcli.core.compiled.library import run_rows, struct
from tensorcli.core.regions import Index, Region, index_in

# NumPy pays a fixed price for each innermost loop, which dwarfs the work in loops shorter than this.
_SHORT_LOOP = 48
# A compiled kernel pays a fixed price for each row.
_LONG_ROW = 128


def flat_view(block: Array) -> Array:
    """The elements in whatever order needs no copy."""
    return (block.T if block.flags.f_contiguous else block).reshape(-1)


def first_true(xp: Any, mask: Array) -> int:
    """The position, in C order, of a mask's first true element."""
    return int(xp.argmax(mask.reshape(-1)))


def first_at(xp: Any, mask: Array, region: Region, values: Array) -> tuple[Index, Array]:
    """The tensor's index of a block's first marked element, and that element in an array of one."""
    position = first_true(xp, mask)
    return index_in(region, position), values.reshape(-1)[position : position + 1]


def as_rows(xp: Any, block: Array, kept: tuple[int, ...], reduced: tuple[int, ...]) -> Array:
    """The block as a matrix with a row for each result."""
    count = math.prod(block.shape[axis] for axis in kept)
    fastest = min(range(block.ndim), key=lambda axis: (block.shape[axis] == 1, abs(block.strides[axis])))
    if xp is np and fastest in kept:
        # Any copy that this takes then moves whole runs, not single elements.
        rows = block.transpose(reduced + kept).reshape(-1, count).T
    else:
        rows = block.transpose(kept + reduced or (0,)).reshape(count, -1)
    if xp is np and min(rows.shape) > 1:
        inner, outer = rows.shape[::-1] if rows.flags.c_contiguous else rows.shape
        if inner < _SHORT_LOOP and outer > inner:
            return np.asfortranarray(rows) if rows.flags.c_contiguous else np.ascontiguousarray(rows)
    return rows


def along_rows(xp: Any, method: str, rows: Array, **options: Any) -> Array:
    """One of the array's own reductions, along the last axis."""
    if xp is not np and rows.shape[:-1] == (1,):
        # CuPy spreads a reduction over the whole device only if no axis is left.
        return getattr(rows[0], method)(**options).reshape(1)
    return getattr(rows, method)(axis=-1, **options)


def are_long_float32_rows(rows: Array) -> bool:
    """Whether the rows are long, float32 and in host memory, as the compiled arithmetic needs them."""
    is_packed = type(rows) is np.ndarray and rows.flags.c_contiguous and rows.flags.aligned
    return is_packed and rows.dtype == np.float32 and rows.size > 0 and rows.shape[-1] >= _LONG_ROW


def compiled_sums(rows: Array, centers: Array | None = None) -> tuple[Array, Array]:
    """For each long row of float32, the sum of its values less its center, and that of their squares."""
    length = rows.shape[-1]
    job = struct("SumJob")(length)
    centers = None if centers is None else centers.astype(np.float64)
    sums, squares = run_rows("sum", job, rows, centers, None, rows.size // length).view(np.float64).T.copy()
    return sums.reshape(rows.shape[:-1]), squares.reshape(rows.shape[:-1])


def column_sums(matrix: Array) -> Array:
    """Of long rows of float32, in float64."""
    sums = np.empty(matrix.shape[1])
    run_rows("sum_columns", struct("ColumnJob")(*matrix.shape), matrix, None, sums, 1)
    return sums


def row_sums(xp: Any, rows: Array, dtype: Any) -> Array:
    if dtype == np.float64 and are_long_float32_rows(rows):
        return compiled_sums(rows)[0]
    if dtype == np.float64 and rows.ndim == 2 and are_long_float32_rows(rows.T):
        return column_sums(rows.T)
    if (
        xp is np
        and dtype == np.float64
        and rows.dtype.kind == "f"
        and rows.flags.c_contiguous
        and rows.itemsize <= 4
    ):
        # This is vectorized, and NumPy's pairwise sum is not. In float64 its order loses nothing of float32.
        return np.einsum("...i->...", rows, dtype=dtype)
    return along_rows(xp, "sum", rows, dtype=dtype)


def row_squares(xp: Any, rows: Array) -> Array:
    """The sum of squared magnitudes along the last axis, of float64 or complex128."""
    if rows.dtype.kind == "c":
        return row_squares(xp, rows.real) + row_squares(xp, rows.imag)
    if xp is not np:
        return along_rows(xp, "sum", rows * rows)
    if rows.flags.c_contiguous and rows.shape[-1] >= _SHORT_LOOP:
        # For one row, only `dot` lets other threads run meanwhile.
        return np.vecdot(rows, rows) if rows.ndim > 1 else np.dot(rows, rows)
    return np.einsum("...i,...i->...", rows, rows)


def difference(xp: Any, left: Array, right: Array, dtype: Any) -> Array:
    """`left - right` in the float `dtype`, with one rounding even where 64-bit integers exceed it.

    `right` broadcasts to the shape of `left`.
    """

    def split(values: Array) -> tuple[Array, Array | None]:
        if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
            return values, None
        low = values & 0x7FF
        return values - low, low.astype(np.int16)

    (left, left_low), (right, right_low) = split(left), split(right)
    # Quicker than casting inside the subtraction.
    result = left.astype(dtype)
    result -= right.astype(dtype, copy=False)
    if left_low is not None or right_low is not None:
        result += (0 if left_low is None else left_low) - (0 if right_low is None else right_low)
    return result


def _is_as_if_in_turn(xp: Any, ufunc: str, lines: Array, running: Array) -> bool:
    """Whether each running result follows from the one before it.

    A GPU combines a line as a tree, in which a part can overflow or underflow though no running total does.
    """
    found, wanted = running[1:], getattr(xp, ufunc)(running[:-1], lines[1:])
    follows = (found == wanted) | (xp.isnan(found) & xp.isnan(wanted))
    if ufunc == "add":
        # Sums may cancel, so no bound on their rounding holds.
        return bool((follows | (xp.isfinite(found) & xp.isfinite(wanted))).all())
    return bool((follows | (xp.abs(found - wanted) < 1e-9 * xp.abs(wanted))).all())


def accumulate(xp: Any, ufunc: str, values: Array, axis: int) -> Array:
    """Running results of a ufunc along `axis`. May overwrite `values`."""
    function, lines = getattr(xp, ufunc), xp.moveaxis(values, axis, 0)
    if xp is np:
        if lines[0].size < 256 or (len(lines) > 8 and abs(lines.strides[0]) == values.itemsize):
            return function.accumulate(values, axis, values.dtype, values)
        # Whole rows at a time are vectorized, where `accumulate` would walk down each column.
        for at in range(1, len(lines)):
            function(lines[at - 1], lines[at], out=lines[at])
        return values
    if ufunc in ("add", "multiply"):
        running = (xp.cumsum if ufunc == "add" else xp.cumprod)(values, axis, values.dtype)
        if values.dtype.kind not in "fc" or _is_as_if_in_turn(
            xp, ufunc, lines, xp.moveaxis(running, axis, 0)
        ):
            return running
        return xp.asarray(accumulate(np, ufunc, values.get(), axis))
    step = 1
    while step < len(lines):
        lines[step:] = function(lines[:-step], lines[step:])
        step *= 2
    return values
