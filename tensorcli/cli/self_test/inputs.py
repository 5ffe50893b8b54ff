"""The small tensors that `engines --test` works on, and a way to run commands on them."""

import io
import json
import os
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import (
    FLOAT64,
    DType,
    accumulator,
    bits_dtype,
    component,
    dtype_name,
    integer_range,
    is_complex,
    is_extension_float,
    is_inexact,
)
from tensorcli.core.floats import float_format

SHAPE = (5, 13)


class Runner(NamedTuple):
    engine: str
    # Executes one command line on it.
    run: Callable[[list[str]], None]
    # A folder that the engine's workers can see.
    folder: str


def _tame_reals(random: np.random.Generator, dtype: DType, shape: tuple[int, int] = SHAPE) -> HostArray:
    """Small whole numbers or halves, whose sums are exact in any order. A float's first row is subnormal."""
    values = random.integers(1, 5, shape) * random.choice([1, 1 if dtype.kind in "bu" else -1], shape)
    values[2, 3::4] = 0
    if not is_inexact(dtype):
        return np.asarray(values > 1 if dtype.kind == "b" else values, dtype)
    # The squares of float64's own subnormals would vanish.
    form = float_format(np.dtype(np.float32) if dtype == FLOAT64 else dtype)
    if form.style == "fnu":
        values = 2 ** (np.abs(values) % 3)
    scales = np.array([[2.0 ** (form.min_exponent - form.mantissa_bits)], *[[0.5]] * (SHAPE[0] - 1)])
    tame: HostArray = (values * scales).astype(dtype)
    return tame


def _awkward_reals(random: np.random.Generator, dtype: DType) -> HostArray:
    values = _tame_reals(random, dtype)
    if not is_inexact(dtype):
        low, high = integer_range(dtype)
        values[1, 1::2] = np.array([high, high - 1, low, high, low + 1, low], dtype)
        values[4, -2:] = np.array([low, high], dtype)
        return values
    form, bits = float_format(dtype), values.view(bits_dtype(dtype))
    sign = form.sign_bit if form.lowest < 0 else 0
    nan, largest = form.nan_bits, form.overflow_bits - 1
    infinity = form.overflow_bits if form.has_infinity else largest
    bits[0, 2:9] = np.array([0, sign, 1, sign | 1, 0, sign, 2], bits.dtype)
    bits[1, 1::3] = np.array([largest, infinity, sign | largest, sign | infinity], bits.dtype)
    bits[3, 2::3] = np.array([sign | nan, nan | 1, nan, sign | nan | 1], bits.dtype)
    bits[4, -1] = nan
    return values


def _make(reals: Callable[[np.random.Generator, DType], HostArray], seed: int, dtype: DType) -> HostArray:
    random = np.random.default_rng(seed)
    if not is_complex(dtype):
        return reals(random, dtype)
    parts = np.stack([reals(random, component(dtype)), _tame_reals(random, component(dtype))], axis=-1)
    return parts.view(dtype)[..., 0]


def _lengthened(awkward: HostArray, tame: HostArray, columns: int) -> tuple[HostArray, HostArray]:
    """The inputs with more columns in front. The tame ones get 1 and -1, so sums and products stay exact."""
    filler = _tame_reals(np.random.default_rng(3), awkward.dtype, (SHAPE[0], columns))
    signs = filler.copy()
    # A float's first row stays subnormal.
    rows = slice(is_inexact(tame.dtype), None)
    signs[rows] = np.where(exact(filler[rows]) < 0, -1, 1)
    return np.concatenate([filler, awkward], axis=1), np.concatenate([signs, tame], axis=1)


def exact(values: HostArray) -> HostArray:
    """The same values in the widest type of their kind."""
    return values.astype(accumulator(values.dtype))


def _storable(values: HostArray) -> HostArray:
    return values.view(bits_dtype(values.dtype)) if is_extension_float(values.dtype) else values


class SampleInputs:
    """One dtype's inputs: `awkward` has extremes, NaNs and signed zeros; `tame` is stored big-endian."""

    def __init__(self, runner: Runner, dtype: DType, more_columns: int = 0) -> None:
        self._run = runner.run
        self._folder = runner.folder
        self.dtype = dtype
        self.view = ["--view", dtype_name(dtype)] if is_extension_float(dtype) else []
        self.awkward = _make(_awkward_reals, 1, dtype)
        self.tame = _make(_tame_reals, 2, dtype)
        if more_columns:
            self.awkward, self.tame = _lengthened(self.awkward, self.tame, more_columns)
        # How far the order of summation can move a float64 total along a row, as a share of it.
        self.summing_error = more_columns * 2.0**-53
        self.awkward_file = self.save("awkward", self.awkward)
        self.tame_file = self.save(
            "tame", self.tame if self.view else self.tame.astype(dtype.newbyteorder(">"))
        )
        self.output = self._path("output")

    def _path(self, name: str, suffix: str = "npy") -> str:
        return os.path.join(self._folder, f"{name}.{suffix}")

    def save(self, name: str, values: HostArray) -> str:
        np.save(self._path(name), _storable(values))
        return self._path(name)

    def save_many(self, name: str, **tensors: HostArray) -> str:
        stored: dict[str, Any] = {key: _storable(values) for key, values in tensors.items()}
        np.savez(self._path(name, "npz"), **stored)
        return self._path(name, "npz")

    def _named(self, values: HostArray) -> HostArray:
        return values.view(self.dtype) if values.dtype.kind == "V" else values

    def _printed(self, *words: str) -> str:
        stream = io.TextIOWrapper(buffer := io.BytesIO(), "utf-8", write_through=True)
        with redirect_stdout(stream), redirect_stderr(io.TextIOWrapper(io.BytesIO(), "utf-8")):
            self._run(list(words))
        return buffer.getvalue().decode()

    def written(self, *words: str) -> HostArray:
        """Run a command that writes to `output`, and return what it wrote."""
        try:
            self._printed(*words)
            values: HostArray = np.load(self.output)
        finally:
            if os.path.exists(self.output):
                os.unlink(self.output)
        return self._named(values)

    def results(self, *words: str) -> dict[str, HostArray]:
        """What a command gives for many tensors."""
        self._printed(*words, *self.view, "-o", path := self._path("output", "npz"), "--overwrite")
        with np.load(path) as archive:
            return {name: self._named(archive[name]) for name in archive}

    def result(self, *words: str) -> HostArray:
        return self.written(*words, *self.view, "-o", self.output)

    def report(self, *words: str) -> Any:
        """The one tensor's entry in a command's JSON."""
        return json.loads(self._printed(*words, *self.view, "--json"))["tensors"][0]
