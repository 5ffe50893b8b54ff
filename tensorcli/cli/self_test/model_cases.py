"""The operations for work on whole models that `engines --test` runs, each with plain NumPy's answer."""

import numpy as np

from tensorcli.cli.self_test.inputs import Bench, exact
from tensorcli.cli.self_test.judging import Operation, expect, is_real
from tensorcli.core.dtypes import FLOAT64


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


def operations() -> list[Operation]:
    return [
        Operation("reduce absmax", _absmax, is_real),
        Operation("reduce median", _median, is_real),
        Operation("reduce quantile", _quantile, is_real),
        Operation("--coordinates", _coordinates, is_real),
    ]
