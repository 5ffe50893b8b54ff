"""The operations for work on whole models that `engines --test` runs, each with plain NumPy's answer."""

import math

import numpy as np

from tensorcli.cli.self_test.inputs import Bench, exact
from tensorcli.cli.self_test.judging import Operation, expect, expect_figures, is_real
from tensorcli.core.dtypes import FLOAT64, DType, accumulator, is_float, is_integer


def _absmax(bench: Bench) -> None:
    found = bench.result("reduce", bench.awkward_file, "--op", "absmax", "--axis", "1")
    expect(found.astype(FLOAT64), np.abs(bench.awkward.astype(FLOAT64)).max(axis=1))


def _median(bench: Bench) -> None:
    values, words = bench.tame.astype(FLOAT64), ("reduce", bench.tame_file, "--op", "median")
    expect(bench.result(*words, "--axis", "0"), np.median(values, axis=0))
    expect(bench.result(*words), np.median(values))


def _quantile(bench: Bench) -> None:
    values, fractions = bench.tame.astype(FLOAT64), [0.1, 0.5, 0.999]
    words = ("reduce", bench.tame_file, "--op", "quantile", "--q", "0.1,0.5,0.999")
    expect(bench.result(*words, "--axis", "1"), np.quantile(values, fractions, axis=1), rounded=True)
    expect(bench.result(*words), np.quantile(values, fractions), rounded=True)


def _coordinates(bench: Bench) -> None:
    values = exact(bench.awkward)
    found = bench.result("reduce", bench.awkward_file, "--op", "argmax", "--coordinates")
    expect(found, np.unravel_index(values.argmax(), values.shape))
    first = np.argsort(values, axis=None, kind="stable")[:7]
    found = bench.result("sort", bench.awkward_file, "--flat", "--indices", "--top", "7", "--coordinates")
    expect(found, np.stack(np.unravel_index(first, values.shape), axis=-1))


def _across(bench: Bench) -> None:
    # Without the subnormal row, so that the order of summation cannot matter.
    words = ("reduce", *(f"{bench.tame_file}[{rows}]" for rows in ("1:3", "2:4", "3:")), "--across", "--op")
    stack = np.stack([exact(bench.tame[start : start + 2]) for start in (1, 2, 3)])
    expect(bench.result(*words, "mean"), stack.mean(axis=0), rounded=True)
    if is_real(bench.dtype):
        expect(bench.result(*words, "median"), np.median(stack, axis=0))


def _keep_dtypes(bench: Bench) -> None:
    first, second = bench.tame[1:], bench.tame[:0:-1]
    files = [bench.save_many(name, a=values, b=values) for name, values in (("a", first), ("b", second))]
    found = bench.results("reduce", *files, "--across", "--op", "mean", "--keep-dtypes")
    expect(found["b"], ((exact(first) + exact(second)) / 2).astype(bench.dtype))


def _takes_scales(dtype: DType) -> bool:
    return is_integer(dtype) or (is_float(dtype) and dtype.itemsize == 1)


def _dequantize(bench: Bench) -> None:
    values, words = bench.tame.astype(FLOAT64), ("copy", bench.tame_file, bench.output, *bench.view)
    words += ("--dtype", "float64", "--scale")
    scales, zeros = np.arange(1.0, 6) / 4, np.arange(5)
    by_row = (bench.save("scales", scales), "--zero-point", bench.save("zeros", zeros), "--scale-axis", "0")
    expect(bench.written(*words, *by_row), (values - zeros[:, None]) * scales[:, None])
    # The last block is short on both axes.
    scales = 1.0 + np.arange(3 * -(-values.shape[1] // 4)).reshape(3, -1)
    stretched = scales.repeat(2, axis=0).repeat(4, axis=1)[: len(values), : values.shape[1]]
    expect(bench.written(*words, bench.save("scales", scales), "--scale-block", "2,4"), values * stretched)


def _quantize(bench: Bench) -> None:
    scales = np.array([[1.0], [2], [4], [0.01], [8]])
    steps = bench.tame.astype(FLOAT64) / scales
    words = ("copy", bench.tame_file, bench.output, *bench.view, "--dtype", "int8", "--to-scale")
    away = np.trunc(steps + np.copysign(0.5, steps))
    expect(bench.written(*words, bench.save("scales", scales)), away.clip(-128, 127).astype(np.int8))


def _round(bench: Bench) -> None:
    steps = bench.tame.astype(FLOAT64) / 2
    words = ("copy", bench.tame_file, bench.output, *bench.view, "--dtype", "int8", "--to-scale", "2")
    for name, function in (("even", np.rint), ("floor", np.floor), ("trunc", np.trunc)):
        expect(bench.written(*words, "--round", name), function(steps).astype(np.int8))


def _error_figures(bench: Bench) -> None:
    wide = np.result_type(accumulator(bench.dtype), FLOAT64)
    actual, expected = bench.tame[1:3].astype(wide), bench.tame[3:].astype(wide)
    error, actual_size, size = (float(np.linalg.norm(each)) for each in (actual - expected, actual, expected))
    words = ("diff", f"{bench.tame_file}[1:3]", f"{bench.tame_file}[3:]")
    found = bench.report(*words)
    expect_figures(found, rel_l2=error / size, rmse=error / actual.size**0.5)
    expect_figures(found, sqnr_db=20 * math.log10(size / error))
    if is_real(bench.dtype):
        cosine = float(np.vdot(actual, expected)) / (actual_size * size)
        expect_figures(found, cosine=cosine, mean_error=float((actual - expected).mean()))
    for margin, status in ((1.01, "close"), (0.99, "different")):
        expect_figures(bench.report(*words, "--max-rel-l2", str(margin * error / size)), status=status)


def _inspect_quantiles(bench: Bench) -> None:
    values = bench.tame.astype(FLOAT64)
    found = bench.report("inspect", bench.tame_file, "--quantiles", "0.1,0.9")["stats"]["quantiles"]
    expect(np.array(found, FLOAT64), np.quantile(values, [0.1, 0.9]), rounded=True)


def operations() -> list[Operation]:
    return [
        Operation("reduce absmax", _absmax, is_real),
        Operation("reduce median", _median, is_real),
        Operation("reduce quantile", _quantile, is_real),
        Operation("--coordinates", _coordinates, is_real),
        Operation("reduce --across", _across),
        Operation("--keep-dtypes", _keep_dtypes, is_float),
        Operation("--scale ADDRESS", _dequantize, _takes_scales),
        Operation("--to-scale ADDRESS", _quantize, is_real),
        Operation("--round", _round, is_real),
        Operation("inspect --quantiles", _inspect_quantiles, is_real),
        Operation("diff's figures", _error_figures),
    ]
