"""Comparing two opened tensors."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.core.dtypes import is_long_double, is_number
from tensorcli.core.facts import label_conflict
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.kernels.closeness import Proof, Screen, Tolerance
from tensorcli.kernels.differences import Differences
from tensorcli.ops.execute.passes import fold, partial_states
from tensorcli.ops.reports.verdicts import Comparison
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.show.suggestions import print_command_around


class DiffOptions(NamedTuple):
    tolerance: Tolerance = Tolerance()
    any_dtype: bool = False
    attrs: bool = False
    # Whether the largest errors are wanted of tensors that pass, which takes longer.
    measure: bool = False


def _prove(engine: Engine, label: str, actual: Tensor, expected: Tensor, tolerance: Tolerance) -> Proof:
    """The quick test, which gives up at the first block that it cannot vouch for."""
    if actual.dtype != expected.dtype or not is_number(actual.dtype) or is_long_double(actual.dtype):
        return Proof(not actual.size, True)
    screen, proof = Screen(actual.dtype, tolerance), Proof(True, True)
    for more in partial_states(engine, label, [actual, expected], screen):
        proof = screen.merge(engine.backend, proof, more)
        if not proof.passes:
            break
    return proof


def compare_forms(
    result: Comparison, shapes: Sequence[object], types: Sequence[str], options: DiffOptions
) -> Comparison:
    if shapes[0] != shapes[1]:
        return result._replace(
            status="shape", detail=f"the shape is {shapes[0]}, and {shapes[1]} is expected"
        )
    if types[0] != types[1] and not options.any_dtype:
        detail = f"the dtype is {types[0]}, and {types[1]} is expected; --any-dtype allows that"
        return result._replace(status="dtype", detail=detail)
    return result


def compare(engine: Engine, name: str, actual: Input, expected: Input, options: DiffOptions) -> Comparison:
    is_exact = not (options.tolerance.rtol or options.tolerance.atol)
    as_stored = is_exact and actual.is_finer_than_float and actual.encoding == expected.encoding
    left, right = (side.stored() if as_stored else side.values() for side in (actual, expected))
    result = Comparison(name, actual.address, expected.address, "equal")
    result = compare_forms(result, (left.shape, right.shape), (actual.type_name, expected.type_name), options)
    if not result.ok:
        return result
    if not options.any_dtype and (conflict := label_conflict(actual.node.labels, expected.node.labels)):
        return result._replace(status="dtype", detail=conflict)
    result = result._replace(
        count_all=left.size, mismatches=0, is_void=actual.picks_nothing or expected.picks_nothing
    )
    exact = Tolerance(equal_nan=options.tolerance.equal_nan)
    proof = _prove(engine, name, left, right, exact if options.measure else options.tolerance)
    if proof.passes and not proof.equal:
        return result._replace(status="close")
    if proof.passes:
        zero = 0 if left.dtype.kind in "biu" else 0.0
        return result._replace(max_abs=zero, max_rel=0.0, max_ulp=0) if proof.has_finite else result
    step = None if as_stored or actual.encoding is None else actual.encoding[0]
    measuring = Differences(left.dtype, right.dtype, options.tolerance, step)
    found = fold(engine, name, [left, right], measuring, computes=False)
    assert found is not None
    spots = (
        [print_command_around(side, found.worst[0].at) for side in (actual, expected)] if found.worst else []
    )
    return result._replace(
        status="different" if found.mismatches else "close" if found.unequal else "equal",
        mismatches=found.mismatches,
        max_abs=found.max_abs,
        max_rel=found.max_rel,
        max_ulp=found.max_ulp,
        worst=tuple(found.worst),
        box=found.box,
        cosine=found.cosine,
        commands=tuple(filter(None, spots)),
    )
