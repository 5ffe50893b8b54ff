"""Comparing what a command gave with NumPy's answer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorcli.cli.self_test.inputs import SampleInputs, exact
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, is_inexact, native


class Operation(NamedTuple):
    name: str
    judge: Callable[[SampleInputs], None]
    applies_to: Callable[[DType], bool] = lambda dtype: True


def is_real(dtype: DType) -> bool:
    return dtype.kind != "c"


class Disagreement(Exception):
    pass


def expect(
    actual: HostArray, expected: Any, *, bits: bool = False, rounded: bool = False, within: float = 0
) -> None:
    """Require equal values: exactly, in `bits`, but for a few roundings, or `within` a relative error."""
    actual, expected = actual.astype(native(actual.dtype), order="C"), np.array(expected, order="C")
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Disagreement(
            f"{actual.dtype} {actual.shape}, where NumPy has {expected.dtype} {expected.shape}"
        )
    if bits:
        same = actual.view(f"V{actual.itemsize}") == expected.view(f"V{actual.itemsize}")
    elif is_inexact(actual.dtype):
        tolerance = max(64 * float(np.finfo(actual.dtype).eps), within) if rounded else 0
        same = np.isclose(exact(actual), exact(expected), rtol=tolerance, atol=0, equal_nan=True)
    else:
        same = actual == expected
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        raise Disagreement(f"{actual[at]} at {list(at)}, where NumPy has {expected[at]}")


def expect_figures(actual: dict[str, Any], **expected: Any) -> None:
    for name, figure in expected.items():
        found = actual[name]
        near = (
            isinstance(figure, float)
            and isinstance(found, float)
            and math.isclose(found, figure, rel_tol=1e-6)
        )
        if found != figure and not near:
            raise Disagreement(f"{name} is {found}, where NumPy has {figure}")
