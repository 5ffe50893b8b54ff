"""The operations on one tensor that `engines --test` runs, each with plain NumPy's answer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorcli.cli.self_test.inputs import SHAPE, Bench, exact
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


def _copy(bench: Bench) -> None:
    words = ("copy", f"{bench.awkward_file}[::-1]", bench.output, "--transpose", "1,0", *bench.view)
    expect(bench.written(*words), bench.awkward[::-1].T, bits=True)


def _cast_from(bench: Bench) -> None:
    words = ("copy", bench.awkward_file, bench.output, *bench.view, "--dtype")
    values = exact(bench.awkward)
    wide = values if is_inexact(bench.dtype) else values.astype(FLOAT64)
    expect(bench.written(*words, wide.dtype.name), wide)
    if not is_complex(bench.dtype):
        clamped = np.nan_to_num(wide).clip(-128, 127).astype(np.int8)
        expect(bench.written(*words, "int8", "--saturate"), clamped)


def _cast_to(bench: Bench) -> None:
    expected, values = bench.tame, exact(bench.tame)
    if is_float(bench.dtype) and bench.dtype != FLOAT64:
        # Just past halfway to the next value, which a cast that rounds twice takes for a tie.
        expected = (bench.tame.view(bits_dtype(bench.dtype)) + 1).view(bench.dtype)
        values = (values + exact(expected)) / 2 * (1 + 2.0**-40)
    elif bench.dtype.kind in "iu":
        values = values + np.sign(values) * 0.75
    source = bench.save("wide", values)
    expect(
        bench.written("copy", source, bench.output, "--dtype", dtype_name(bench.dtype)), expected, bits=True
    )


def _add(bench: Bench) -> None:
    bench.save("output", bench.tame)
    view = ["--view", f"2={dtype_name(bench.dtype)}"] if bench.view else []
    found = bench.written("copy", bench.tame_file, bench.output, "--add", *bench.view, *view)
    expect(found.view(bench.dtype), bench.tame + bench.tame)


def _quantize(bench: Bench) -> None:
    words = ("copy", bench.tame_file, bench.output, *bench.view, "--dtype")
    steps = exact(bench.tame) / 2
    rounded = np.trunc(steps + np.copysign(0.5, steps)) + 3
    expect(bench.written(*words, "int8", "--to-scale", "2", "--to-zero-point", "3"), rounded.astype(np.int8))
    if bench.dtype.kind in "iu":
        expect(bench.written(*words, "float64", "--fixed-point", "1"), steps)


def _concat(bench: Bench) -> None:
    joined = bench.result("concat", bench.awkward_file, bench.tame_file, "--axis", "1")
    expect(joined, np.concatenate([bench.awkward, bench.tame], axis=1), bits=True)


def _accumulate(op: str, function: Callable[..., Any], bench: Bench) -> None:
    values = exact(bench.tame)
    rows = bench.result("reduce", bench.tame_file, "--op", op, "--axis", "1")
    expect(rows, function(values, axis=1), rounded=True, within=bench.summing_error)
    # Without the subnormal row, so that the order of summation cannot matter.
    columns = bench.result("reduce", f"{bench.tame_file}[1:]", "--op", op, "--axis", "0")
    expect(columns, function(values[1:], axis=0), rounded=True)


def _select(op: str, function: Callable[..., Any], bench: Bench) -> None:
    for axis, words in ((1, ["--axis", "1"]), (None, [])):
        expected = np.asarray(function(exact(bench.awkward), axis=axis))
        actual = bench.result("reduce", bench.awkward_file, "--op", op, *words)
        expect(actual, expected.astype(bench.dtype) if op in ("min", "max") else expected)


def _skip_nan(bench: Bench) -> None:
    found = bench.result("reduce", bench.awkward_file, "--op", "argmax", "--axis", "1", "--skip-nan")
    expect(found, np.nanargmax(exact(bench.awkward), axis=1))


def _histogram(bench: Bench) -> None:
    values = np.abs(exact(bench.tame)) if is_complex(bench.dtype) else exact(bench.tame)
    found = bench.report("inspect", bench.tame_file, "--histogram")["histogram"]
    expect_figures(found, counts=np.histogram(values, found["edges"])[0].tolist())


def _stats(bench: Bench) -> None:
    for file, stored in ((bench.awkward_file, bench.awkward), (bench.tame_file, bench.tame)):
        values = np.abs(exact(stored)) if is_complex(bench.dtype) else exact(stored)
        finite = values[np.isfinite(values)]
        stats = bench.report("inspect", file, "--stats")["stats"]
        expect_figures(stats, min=finite.min().item(), max=finite.max().item(), zeros=(values == 0).sum())
        expect_figures(stats, nan=np.isnan(values).sum(), first_nonfinite=_first(~np.isfinite(values)))
        expect_figures(stats, posinf=(values == np.inf).sum(), neginf=(values == -np.inf).sum())
    expect_figures(stats, mean=float(finite.mean()), std=float(finite.std()))


def _order(values: HostArray, *, descending: bool = False) -> HostArray:
    keys = exact(values)
    if descending:
        keys = -keys if is_float(values.dtype) else ~keys
    return np.argsort(keys, kind="stable")


def _sort(options: str, bench: Bench) -> None:
    keys = bench.awkward.reshape(-1) if "--flat" in options else bench.awkward
    order = _order(keys, descending="--descending" in options)[..., : 7 if "--top" in options else None]
    expected = order if "--indices" in options else np.take_along_axis(keys, order, -1)
    expect(bench.result("sort", bench.awkward_file, *options.split()), expected, bits=True)


def _sort_by(bench: Bench) -> None:
    expected = np.take_along_axis(bench.tame, _order(bench.awkward), -1)
    expect(bench.result("sort", bench.tame_file, "--by", bench.awkward_file), expected, bits=True)


def _scan(op: str, function: np.ufunc, bench: Bench) -> None:
    adds = op in ("sum", "prod")
    file, values = (bench.tame_file, bench.tame) if adds else (bench.awkward_file, bench.awkward)
    dtype = FLOAT32 if is_narrow_float(bench.dtype) else bench.dtype
    if adds and not is_inexact(dtype):
        dtype = accumulator(dtype)
    rows = bench.result("scan", file, "--op", op)
    expect(rows, function.accumulate(exact(values), axis=1).astype(dtype))
    columns = bench.result("scan", f"{file}[1:]", "--op", op, "--axis", "0")
    expect(columns, function.accumulate(exact(values[1:]), axis=0).astype(dtype))
    if adds:
        expect(bench.result("scan", file, "--op", op, "--exclusive")[:, 1:], rows[:, :-1])


def _transform(bench: Bench) -> None:
    dtype = FLOAT32 if is_narrow_float(bench.dtype) else bench.dtype
    x = bench.tame.astype(dtype if is_inexact(dtype) or dtype == np.uint64 else np.int64)
    y, words = x[::-1], ("transform", bench.tame_file, f"{bench.tame_file}[::-1]", "--expr")
    expect(bench.result(*words, "where(x != y, x * 3 + y, x * x)"), np.where(x != y, x * 3 + y, x * x))
    expect(bench.result(*words, "exp(x) + 0 * y"), np.exp(x), rounded=True)
    wide = x.astype(np.result_type(x, np.float64)) if is_inexact(dtype) else x
    expect(bench.result(*words, "x @ y.T"), wide @ wide[::-1].T, rounded=True)
    if is_real(dtype):
        powers = np.exp(np.vectorize(math.erf)(wide))
        shares = bench.result(*words, "softmax(erf(cast(x, 'f64')))")
        expect(shares, powers / powers.sum(-1, keepdims=True), rounded=True)


def _create(bench: Bench) -> None:
    words = ("create", bench.output, "--dtype", dtype_name(bench.dtype), "--shape")
    expect(bench.written(*words, "5,13", "--fill", "ones"), np.ones(SHAPE, bench.dtype))
    counted = np.arange(15).reshape(3, 5).astype(bench.dtype)
    # One float has no zero.
    if bench.dtype.kind != "b" and counted[0, 0] == 0:
        expect(bench.written(*words, "3,5", "--fill", "arange"), counted)


def _diff(bench: Bench) -> None:
    expect_figures(bench.report("diff", bench.awkward_file, bench.awkward_file), status="equal")
    differing = exact(bench.awkward) != exact(bench.tame)
    found = bench.report("diff", bench.awkward_file, bench.tame_file)
    expect_figures(found, status="different", mismatches=differing.sum())
    # The first row is subnormal, and its differences vanish beside the others.
    actual, expected = (bench.tame[rows].astype(complex) for rows in (slice(1, None), slice(None, 0, -1)))
    found = bench.report("diff", f"{bench.tame_file}[1:]", f"{bench.tame_file}[:0:-1]", "--atol", "1.25")
    expect_figures(found, mismatches=(np.abs(actual - expected) > 1.25).sum())


def _check(bench: Bench) -> None:
    values = exact(bench.awkward)
    rules, words = {"finite": ~np.isfinite(values)}, ["--finite"]
    if not is_complex(bench.dtype):
        rules["max"] = ~(values <= 0)
        places = np.argsort(_order(bench.awkward))
        rules["sorted"] = np.diff(places, prepend=0) < 0
        words += ["--max", "0", "--sorted"]
    failures = bench.report("check", bench.awkward_file, *words)["failures"]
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
