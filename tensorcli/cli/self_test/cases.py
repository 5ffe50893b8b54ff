"""The operations on one tensor that `engines --test` runs, each with plain NumPy's answer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorcli.cli.self_test.inputs import SHAPE, SampleInputs, exact
from tensorcli.cli.self_test.judging import Operation, expect, expect_figures, is_real
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import (
    FLOAT32,
    FLOAT64,
    accumulator,
    bits_dtype,
    dtype_name,
    is_complex,
    is_float,
    is_inexact,
    is_narrow_float,
    is_number,
)


def _first(mask: HostArray) -> list[int] | None:
    return np.argwhere(mask)[0].tolist() if mask.any() else None


def _copy(samples: SampleInputs) -> None:
    words = ("copy", f"{samples.awkward_file}[::-1]", samples.output, "--transpose", "1,0", *samples.view)
    expect(samples.written(*words), samples.awkward[::-1].T, bits=True)


def _cast_from(samples: SampleInputs) -> None:
    words = ("copy", samples.awkward_file, samples.output, *samples.view, "--dtype")
    values = exact(samples.awkward)
    wide = values if is_inexact(samples.dtype) else values.astype(FLOAT64)
    expect(samples.written(*words, wide.dtype.name), wide)
    if not is_complex(samples.dtype):
        clamped = np.nan_to_num(wide).clip(-128, 127).astype(np.int8)
        expect(samples.written(*words, "int8", "--saturate"), clamped)


def _cast_to(samples: SampleInputs) -> None:
    expected, values = samples.tame, exact(samples.tame)
    if is_float(samples.dtype) and samples.dtype != FLOAT64:
        # Just past halfway to the next value, which a cast that rounds twice takes for a tie.
        expected = (samples.tame.view(bits_dtype(samples.dtype)) + 1).view(samples.dtype)
        values = (values + exact(expected)) / 2 * (1 + 2.0**-40)
    elif samples.dtype.kind in "iu":
        values = values + np.sign(values) * 0.75
    source = samples.save("wide", values)
    expect(
        samples.written("copy", source, samples.output, "--dtype", dtype_name(samples.dtype)),
        expected,
        bits=True,
    )


def _add(samples: SampleInputs) -> None:
    samples.save("output", samples.tame)
    view = ["--view", f"2={dtype_name(samples.dtype)}"] if samples.view else []
    found = samples.written("copy", samples.tame_file, samples.output, "--add", *samples.view, *view)
    expect(found.view(samples.dtype), samples.tame + samples.tame)


def _quantize(samples: SampleInputs) -> None:
    words = ("copy", samples.tame_file, samples.output, *samples.view, "--dtype")
    steps = exact(samples.tame) / 2
    rounded = np.trunc(steps + np.copysign(0.5, steps)) + 3
    expect(
        samples.written(*words, "int8", "--to-scale", "2", "--to-zero-point", "3"), rounded.astype(np.int8)
    )
    if samples.dtype.kind in "iu":
        expect(samples.written(*words, "float64", "--fixed-point", "1"), steps)


def _concat(samples: SampleInputs) -> None:
    joined = samples.result("concat", samples.awkward_file, samples.tame_file, "--axis", "1")
    expect(joined, np.concatenate([samples.awkward, samples.tame], axis=1), bits=True)


def _accumulate(op: str, function: Callable[..., Any], samples: SampleInputs) -> None:
    values = exact(samples.tame)
    rows = samples.result("reduce", samples.tame_file, "--op", op, "--axis", "1")
    expect(rows, function(values, axis=1), rounded=True, within=samples.summing_error)
    # Without the subnormal row, so that the order of summation cannot matter.
    columns = samples.result("reduce", f"{samples.tame_file}[1:]", "--op", op, "--axis", "0")
    expect(columns, function(values[1:], axis=0), rounded=True)


def _select(op: str, function: Callable[..., Any], samples: SampleInputs) -> None:
    for axis, words in ((1, ["--axis", "1"]), (None, [])):
        expected = np.asarray(function(exact(samples.awkward), axis=axis))
        actual = samples.result("reduce", samples.awkward_file, "--op", op, *words)
        expect(actual, expected.astype(samples.dtype) if op in ("min", "max") else expected)


def _skip_nan(samples: SampleInputs) -> None:
    found = samples.result("reduce", samples.awkward_file, "--op", "argmax", "--axis", "1", "--skip-nan")
    expect(found, np.nanargmax(exact(samples.awkward), axis=1))


def _histogram(samples: SampleInputs) -> None:
    values = np.abs(exact(samples.tame)) if is_complex(samples.dtype) else exact(samples.tame)
    found = samples.report("inspect", samples.tame_file, "--histogram")["histogram"]
    expect_figures(found, counts=np.histogram(values, found["edges"])[0].tolist())


def _stats(samples: SampleInputs) -> None:
    for file, stored in ((samples.awkward_file, samples.awkward), (samples.tame_file, samples.tame)):
        values = np.abs(exact(stored)) if is_complex(samples.dtype) else exact(stored)
        finite = values[np.isfinite(values)]
        stats = samples.report("inspect", file, "--stats")["stats"]
        expect_figures(stats, min=finite.min().item(), max=finite.max().item(), zeros=(values == 0).sum())
        expect_figures(stats, nan=np.isnan(values).sum(), first_nonfinite=_first(~np.isfinite(values)))
        expect_figures(stats, posinf=(values == np.inf).sum(), neginf=(values == -np.inf).sum())
    expect_figures(stats, mean=float(finite.mean()), std=float(finite.std()))


def _order(values: HostArray, *, descending: bool = False) -> HostArray:
    keys = exact(values)
    if descending:
        keys = -keys if is_float(values.dtype) else ~keys
    return np.argsort(keys, kind="stable")


def _sort(options: str, samples: SampleInputs) -> None:
    keys = samples.awkward.reshape(-1) if "--flat" in options else samples.awkward
    order = _order(keys, descending="--descending" in options)[..., : 7 if "--top" in options else None]
    expected = order if "--indices" in options else np.take_along_axis(keys, order, -1)
    expect(samples.result("sort", samples.awkward_file, *options.split()), expected, bits=True)


def _sort_by(samples: SampleInputs) -> None:
    expected = np.take_along_axis(samples.tame, _order(samples.awkward), -1)
    expect(samples.result("sort", samples.tame_file, "--by", samples.awkward_file), expected, bits=True)


def _scan(op: str, function: np.ufunc, samples: SampleInputs) -> None:
    adds = op in ("sum", "prod")
    file, values = (samples.tame_file, samples.tame) if adds else (samples.awkward_file, samples.awkward)
    dtype = FLOAT32 if is_narrow_float(samples.dtype) else samples.dtype
    if adds and not is_inexact(dtype):
        dtype = accumulator(dtype)
    rows = samples.result("scan", file, "--op", op)
    expect(rows, function.accumulate(exact(values), axis=1).astype(dtype))
    columns = samples.result("scan", f"{file}[1:]", "--op", op, "--axis", "0")
    expect(columns, function.accumulate(exact(values[1:]), axis=0).astype(dtype))
    if adds:
        expect(samples.result("scan", file, "--op", op, "--exclusive")[:, 1:], rows[:, :-1])


def _transform(samples: SampleInputs) -> None:
    dtype = FLOAT32 if is_narrow_float(samples.dtype) else samples.dtype
    x = samples.tame.astype(dtype if is_inexact(dtype) or dtype == np.uint64 else np.int64)
    y, words = x[::-1], ("transform", samples.tame_file, f"{samples.tame_file}[::-1]", "--expr")
    expect(samples.result(*words, "where(x != y, x * 3 + y, x * x)"), np.where(x != y, x * 3 + y, x * x))
    expect(samples.result(*words, "exp(x) + 0 * y"), np.exp(x), rounded=True)
    wide = x.astype(np.result_type(x, np.float64)) if is_inexact(dtype) else x
    expect(samples.result(*words, "x @ y.T"), wide @ wide[::-1].T, rounded=True)
    if is_real(dtype):
        powers = np.exp(np.vectorize(math.erf)(wide))
        shares = samples.result(*words, "softmax(erf(cast(x, 'f64')))")
        expect(shares, powers / powers.sum(-1, keepdims=True), rounded=True)


def _create(samples: SampleInputs) -> None:
    words = ("create", samples.output, "--dtype", dtype_name(samples.dtype), "--shape")
    expect(samples.written(*words, "5,13", "--fill", "ones"), np.ones(SHAPE, samples.dtype))
    counted = np.arange(15).reshape(3, 5).astype(samples.dtype)
    # One float has no zero.
    if samples.dtype.kind != "b" and counted[0, 0] == 0:
        expect(samples.written(*words, "3,5", "--fill", "arange"), counted)


def _diff(samples: SampleInputs) -> None:
    expect_figures(samples.report("diff", samples.awkward_file, samples.awkward_file), status="equal")
    differing = exact(samples.awkward) != exact(samples.tame)
    found = samples.report("diff", samples.awkward_file, samples.tame_file)
    expect_figures(found, status="different", mismatches=differing.sum())
    # The first row is subnormal, and its differences vanish beside the others.
    actual, expected = (samples.tame[rows].astype(complex) for rows in (slice(1, None), slice(None, 0, -1)))
    found = samples.report(
        "diff", f"{samples.tame_file}[1:]", f"{samples.tame_file}[:0:-1]", "--atol", "1.25"
    )
    expect_figures(found, mismatches=(np.abs(actual - expected) > 1.25).sum())


def _check(samples: SampleInputs) -> None:
    values = exact(samples.awkward)
    rules, words = {"finite": ~np.isfinite(values)}, ["--finite"]
    if not is_complex(samples.dtype):
        rules["max"] = ~(values <= 0)
        places = np.argsort(_order(samples.awkward))
        rules["sorted"] = np.diff(places, prepend=0) < 0
        words += ["--max", "0", "--sorted"]
    failures = samples.report("check", samples.awkward_file, *words)["failures"]
    for rule, bad in rules.items():
        found = next((one for one in failures if one["rule"] == rule), {"count": 0, "first_index": None})
        expect_figures(found, count=bad.sum(), first_index=_first(bad))


_ACCUMULATING = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "var": np.var, "std": np.std}
_SELECTING = {"min": np.min, "max": np.max, "argmin": np.argmin, "argmax": np.argmax}
_COUNTING = {"any": np.any, "all": np.all, "count-nonzero": np.count_nonzero}
_SCANS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_SORTS = ("", "--descending", "--flat", "--flat --indices", "--flat --descending --top 7")


def operations() -> list[Operation]:
    accumulating: dict[str, Any] = {**_ACCUMULATING, "norm": np.linalg.norm}
    selecting: dict[str, Any] = _SELECTING
    counting: dict[str, Any] = _COUNTING
    return [
        Operation("copy", _copy),
        Operation("cast from", _cast_from),
        Operation("cast to", _cast_to),
        Operation("copy --add", _add),
        Operation("quantize", _quantize, is_real),
        Operation("concat", _concat),
        *(Operation(f"reduce {op}", partial(_accumulate, op, how)) for op, how in accumulating.items()),
        *(Operation(f"reduce {op}", partial(_select, op, how), is_real) for op, how in selecting.items()),
        *(Operation(f"reduce {op}", partial(_select, op, how)) for op, how in counting.items()),
        Operation("reduce --skip-nan", _skip_nan, is_real),
        Operation("stats", _stats),
        Operation("histogram", _histogram),
        *(Operation(f"sort {options}".strip(), partial(_sort, options), is_real) for options in _SORTS),
        Operation("sort --by", _sort_by, is_real),
        *(
            Operation(f"scan {op}", partial(_scan, op, how), is_real if op in _SELECTING else is_number)
            for op, how in _SCANS.items()
        ),
        Operation("transform", _transform),
        Operation("create", _create),
        Operation("diff", _diff),
        Operation("check", _check),
    ]
