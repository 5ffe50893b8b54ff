"""Finding a place in a tensor: the next value of a kind, the smallest or the largest."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tensorcli.core import interrupts
from tensorcli.core.backend import Backend, HostArray
from tensorcli.core.blocks import plan_grid
from tensorcli.core.dtypes import is_inexact, require_number
from tensorcli.core.regions import Index, Region, Shape, c_strides, unravel
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import shared_grain, sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.locating import Extreme, first_marked, is_infinite, is_nan
from tensorcli.ops.execute.passes import block_elements, fetch, fold, read_pass
from tensorcli.ops.show.display import Display

# Takes a flat block of each tensor, and marks the values that are sought. It pickles.
Test = Callable[..., HostArray]
# Judging two tensors takes many temporaries, so its blocks are so many times smaller.
_PAIR_SHRINK = 8


def _first_in(
    tensors: Sequence[Tensor], test: Test, start: Index, backend: Backend, region: Region
) -> Index | None:
    mask = test(*(fetch(tensor, backend, region).reshape(-1) for tensor in tensors))
    return first_marked(mask, region, start)


def _first_from(engine: Engine, tensors: Sequence[Tensor], test: Test, start: Index) -> Index | None:
    """Find the first match. Blocks need not come in C order, so any that may hold an earlier one is read."""
    elements = block_elements(engine, tensors, computes=False) // (_PAIR_SHRINK if len(tensors) > 1 else 1)
    grid = plan_grid(tensors[0].shape, shared_grain(tensors), max(1, elements))
    best: Index | None = None

    def regions() -> Iterator[Region]:
        for region in grid:
            interrupts.checkpoint()
            if best is not None and tuple(span[0] for span in region) > best:
                if grid.order == tuple(sorted(grid.order)):
                    return
            elif tuple(span[-1] for span in region) >= start:
                yield region

    sweep = read_pass("searching", tensors, len(grid), grid.block_elements)._replace(computes=False)
    for found in engine.map(partial(_first_in, tensors, test, start), regions(), sweep):
        if found is not None and (best is None or found < best):
            best = found
    return best


def _mirrored(index: Index, shape: Shape) -> Index:
    return tuple(length - 1 - at for at, length in zip(index, shape, strict=True))


def find_next(
    engine: Engine, tensors: Sequence[Tensor], test: Test, after: Index | None, *, backwards: bool = False
) -> Index | None:
    """The first marked value after an index in C order, or in all of the tensors if that is None."""
    shape = tensors[0].shape
    if backwards:
        flipped = [sliced(tensor, tuple(range(length)[::-1] for length in shape)) for tensor in tensors]
        found = find_next(engine, flipped, test, after and _mirrored(after, shape))
        return found and _mirrored(found, shape)
    position = 0 if after is None else 1 + sum(map(int.__mul__, after, c_strides(shape)))
    return (
        _first_from(engine, tensors, test, unravel(position, shape)) if position < tensors[0].size else None
    )


def find_extreme(engine: Engine, tensor: Tensor, *, largest: bool) -> Index | None:
    """Where the first of the smallest or largest finite values lies, if any value is finite."""
    require_number(tensor.dtype, "looking for the smallest or largest")
    found = fold(engine, "searching", [tensor], Extreme(tensor.dtype, largest=largest), computes=False)
    return None if found is None else found.at


def find_shown(display: Display, region: Region, *, largest: bool) -> Index:
    """The value that colours a heat map's cell: a NaN, else an infinity, else one of its extremes."""
    engine, part = display.engine, sliced(display.values, region)
    tests = (is_nan, is_infinite) if is_inexact(part.dtype) else ()
    odd = (at for test in tests if (at := find_next(engine, [part], test, None)) is not None)
    found = next(odd, None) or find_extreme(engine, part, largest=largest) or (0,) * part.ndim
    return tuple(span[at] for span, at in zip(region, found, strict=True))
