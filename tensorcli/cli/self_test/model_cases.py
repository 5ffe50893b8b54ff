"""The operations for work on whole models that `engines --test` runs, each with plain NumPy's answer."""

import math

import numpy as np

from tensorcli.cli.self_test.inputs import SampleInputs, exact
from tensorcli.cli.self_test.judging import Operation, expect, expect_figures, is_real
from tensorcli.core.dtypes import FLOAT64, DType, accumulator, is_float, is_integer


def _absmax(samples: SampleInputs) -> None:
    found = samples.result("reduce", samples.awkward_file, "--op", "absmax", "--axis", "1")
    expect(found.astype(FLOAT64), np.abs(samples.awkward.astype(FLOAT64)).max(axis=1))


def _median(samples: SampleInputs) -> None:
    values, words = samples.tame.astype(FLOAT64), ("reduce", samples.tame_file, "--op", "median")
    expect(samples.result(*words, "--axis", "0"), np.median(values, axis=0))
    expect(samples.result(*words), np.median(values))


def _quantile(samples: SampleInputs) -> None:
    values, fractions = samples.tame.astype(FLOAT64), [0.1, 0.5, 0.999]
    words = ("reduce", samples.tame_file, "--op", "quantile", "--q", "0.1,0.5,0.999")
    expect(samples.result(*words, "--axis", "1"), np.quantile(values, fractions, axis=1), rounded=True)
    expect(samples.result(*words), np.quantile(values, fractions), rounded=True)


def _coordinates(samples: SampleInputs) -> None:
    values = exact(samples.awkward)
    found = samples.result("reduce", samples.awkward_file, "--op", "argmax", "--coordinates")
    expect(found, np.unravel_index(values.argmax(), values.shape))
    first = np.argsort(values, axis=None, kind="stable")[:7]
    found = samples.result("sort", samples.awkward_file, "--flat", "--indices", "--top", "7", "--coordinates")
    expect(found, np.stack(np.unravel_index(first, values.shape), axis=-1))


def _across(samples: SampleInputs) -> None:
    # Without the subnormal row, so that the order of summation cannot matter.
    words = ("reduce", *(f"{samples.tame_file}[{rows}]" for rows in ("1:3", "2:4", "3:")), "--across", "--op")
    stack = np.stack([exact(samples.tame[start : start + 2]) for start in (1, 2, 3)])
    expect(samples.result(*words, "mean"), stack.mean(axis=0), rounded=True)
    if is_real(samples.dtype):
        expect(samples.result(*words, "median"), np.median(stack, axis=0))


def _keep_dtypes(samples: SampleInputs) -> None:
    first, second = samples.tame[1:], samples.tame[:0:-1]
    files = [samples.save_many(name, a=values, b=values) for name, values in (("a", first), ("b", second))]
    found = samples.results("reduce", *files, "--across", "--op", "mean", "--keep-dtypes")
    expect(found["b"], ((exact(first) + exact(second)) / 2).astype(samples.dtype))


def _takes_scales(dtype: DType) -> bool:
    return is_integer(dtype) or (is_float(dtype) and dtype.itemsize == 1)


def _dequantize(samples: SampleInputs) -> None:
    values, words = samples.tame.astype(FLOAT64), ("copy", samples.tame_file, samples.output, *samples.view)
    words += ("--dtype", "float64", "--scale")
    scales, zeros = np.arange(1.0, 6) / 4, np.arange(5)
    by_row = (
        samples.save("scales", scales),
        "--zero-point",
        samples.save("zeros", zeros),
        "--scale-axis",
        "0",
    )
    expect(samples.written(*words, *by_row), (values - zeros[:, None]) * scales[:, None])
    # The last block is short on both axes.
    scales = 1.0 + np.arange(3 * -(-values.shape[1] // 4)).reshape(3, -1)
    stretched = scales.repeat(2, axis=0).repeat(4, axis=1)[: len(values), : values.shape[1]]
    expect(
        samples.written(*words, samples.save("scales", scales), "--scale-block", "2,4"), values * stretched
    )


def _quantize(samples: SampleInputs) -> None:
    scales = np.array([[1.0], [2], [4], [0.01], [8]])
    steps = samples.tame.astype(FLOAT64) / scales
    words = ("copy", samples.tame_file, samples.output, *samples.view, "--dtype", "int8", "--to-scale")
    away = np.trunc(steps + np.copysign(0.5, steps))
    expect(samples.written(*words, samples.save("scales", scales)), away.clip(-128, 127).astype(np.int8))


def _round(samples: SampleInputs) -> None:
    steps = samples.tame.astype(FLOAT64) / 2
    words = ("copy", samples.tame_file, samples.output, *samples.view, "--dtype", "int8", "--to-scale", "2")
    for name, function in (("even", np.rint), ("floor", np.floor), ("trunc", np.trunc)):
        expect(samples.written(*words, "--round", name), function(steps).astype(np.int8))


def _error_figures(samples: SampleInputs) -> None:
    wide = np.result_type(accumulator(samples.dtype), FLOAT64)
    actual, expected = samples.tame[1:3].astype(wide), samples.tame[3:].astype(wide)
    error, actual_size, size = (float(np.linalg.norm(each)) for each in (actual - expected, actual, expected))
    words = ("diff", f"{samples.tame_file}[1:3]", f"{samples.tame_file}[3:]")
    found = samples.report(*words)
    expect_figures(found, rel_l2=error / size, rmse=error / actual.size**0.5)
    expect_figures(found, sqnr_db=20 * math.log10(size / error))
    if is_real(samples.dtype):
        cosine = float(np.vdot(actual, expected)) / (actual_size * size)
        expect_figures(found, cosine=cosine, mean_error=float((actual - expected).mean()))
    for margin, status in ((1.01, "close"), (0.99, "different")):
        expect_figures(samples.report(*words, "--max-rel-l2", str(margin * error / size)), status=status)


def _inspect_quantiles(samples: SampleInputs) -> None:
    values = samples.tame.astype(FLOAT64)
    found = samples.report("inspect", samples.tame_file, "--quantiles", "0.1,0.9")["stats"]["quantiles"]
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
