"""`tensorcli.load` and `tensorcli.assert_close`."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from tensorcli.api.jobs import address_for, job
from tensorcli.cli.keywords import JobSettings, comparison_settings, job_settings
from tensorcli.core.blocks import plan_grid
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.regions import to_slices
from tensorcli.ops.commands.diff import diff
from tensorcli.ops.compare.pairs import DiffOptions
from tensorcli.ops.execute.passes import block_elements, fetch, read_pass
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.select.reading import ReadSettings
from tensorcli.ops.workspace import Workspace
from tensorcli.render.verdicts import diff_text
from tensorcli.render.words import escape


class _ArrayLike(Protocol):
    def __array__(self) -> Any: ...


Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Tensors: TypeAlias = str | os.PathLike[str] | _ArrayLike | complex | Sequence[Any] | Mapping[Any, Any]


def _array(work: Workspace, selected: Selected) -> Array:
    variable = work.open(selected)
    with concerning(variable.label):
        variable.origin.require_named_type()
        tensor = variable.values
        array = np.empty(tensor.shape, tensor.dtype)
        grid = plan_grid(tensor.shape, tensor.grain, block_elements(work.engine, [tensor]))
        sweep = read_pass("reading", [tensor], len(grid), grid.block_elements)
        for region, block in zip(grid, work.engine.map(partial(fetch, tensor), grid, sweep), strict=True):
            array[to_slices(region) or ...] = block
    return array


def load(address: str | os.PathLike[str], **options: Any) -> Array | dict[str, Array]:
    """The real values at an address, such as "model.pt:fc.weight[:4]", in an array that is the caller's own.

    A file, group or pattern of several tensors gives a dict, by their names within it. `options` are those
    that describe an input on the command line, such as `stored=True` or `raw_dtype="f32"`.

    Raises TensorError if the address cannot be read.
    """
    with job(job_settings(options), 1) as work:
        (operand,) = work.select_all([os.fsdecode(address)])
        operand = operand.with_links_followed()
        operand.require_tensors()
        tensors = operand.tensors()
        if len(tensors) == 1:
            return _array(work, tensors[0])
        names = [each.relative_name for each in tensors]
        if len(set(names)) < len(names):
            # Several files have the same name.
            names = [each.node.address for each in tensors]
        return {name: _array(work, each) for name, each in zip(names, tensors, strict=True)}


def assert_close(
    actual: Tensors,
    expected: Tensors,
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    *,
    ulp: int | Mapping[str, int] | None = None,
    max_rel_l2: float | Mapping[str, float] | None = None,
    min_cosine: float | None = None,
    any_dtype: bool = False,
    equal_nan: bool = True,
    hints: bool = True,
    **options: Any,
) -> None:
    """Compare as `tensorcli diff` does: exactly, unless a tolerance is given.

    Each side is an address, a path, an array (NumPy's, or a torch tensor on the CPU), or nested dicts,
    lists and tuples of arrays. A tolerance may be a dict from patterns of names to values.
    `options` are the others of `diff`, such as `transpose=(1, 0)`, `exclude=["optimizer.*"]` or `table=True`.

    Raises AssertionError with the report if they differ, and TensorError if they cannot be compared.
    """
    # For pytest, which then shows the caller's line and not this function.
    __tracebackhide__ = True
    rules = {"rtol": rtol, "atol": atol, "ulp": ulp, "max_rel_l2": max_rel_l2, "min_cosine": min_cosine}
    flags = {"any_dtype": any_dtype, "equal_nan": equal_nan, "hints": hints}
    assert_as_set(actual, expected, *read_options(rules | flags | options))


def read_options(options: Mapping[str, Any]) -> tuple[JobSettings, DiffOptions, Tensors | None]:
    """The keywords of `assert_close`, of which two are the opposites of their options; and any mask."""
    words = dict(options)
    mask = words.pop("mask", None)
    flags = {f"no_{key}": not words.pop(key, True) for key in ("equal_nan", "hints")}
    return *comparison_settings(flags | words), mask


def assert_as_set(
    actual: Tensors, expected: Tensors, settings: JobSettings, comparing: DiffOptions, mask: Tensors | None
) -> None:
    __tracebackhide__ = True
    notes: dict[str, None] = {}
    with job(settings, 2, notes) as work:
        sides = address_for(work, 0, "<actual>", actual), address_for(work, 1, "<expected>", expected)
        if mask is not None:
            comparing = comparing._replace(
                mask_address=address_for(work._replace(reading=ReadSettings()), 0, "<mask>", mask)
            )
        report = diff(work, *sides, comparing)
    if report.errors:
        raise TensorError(report.errors[0])
    if not report.ok:
        lines = [
            diff_text(report, table=comparing.table).rstrip("\n"),
            *(f"note: {escape(text)}" for text in notes),
        ]
        raise AssertionError("\n".join(lines))
